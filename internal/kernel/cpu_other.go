package kernel

func bestLoops(l loops) loops { return l }
