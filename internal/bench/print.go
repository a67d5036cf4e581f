package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
)

// JSON returns a function that writes each result to w as one line of JSON.
func JSON(w io.Writer) func(Result) error {
	encoder := json.NewEncoder(w)
	return func(r Result) error { return encoder.Encode(r) }
}

// Table returns a function that writes the results of one run to w as rows of a
// table. The lines of its heading start with #.
func Table(w io.Writer) func(Result) error {
	const columns = "#%11s %12s %9s %8s %11s %8s %8s %9s\n"
	started := false
	return func(r Result) error {
		heading := ""
		if !started {
			started = true
			memory := fmt.Sprint("alloc ", r.Alloc)
			if r.Device != "" {
				memory = "device " + r.Device
			}
			heading = fmt.Sprintf("# %s: ranks %d, backend %s, %s\n", r.Collective, r.Ranks, r.Backend, memory) +
				fmt.Sprintf(columns, "size", "count", "type", "redop", "time", "algbw", "busbw", "calls") +
				fmt.Sprintf(columns, "(B)", "(elements)", "", "", "(us)", "(GB/s)", "(GB/s)", "(timed)")
		}
		note := ""
		if r.Workload != "" {
			note = fmt.Sprintf("  # %s, tensors: %d", r.Workload, r.Tensors)
		}
		_, err := fmt.Fprintf(w, "%s%12d %12d %9s %8s %11.2f %8.2f %8.2f %9d%s\n", heading,
			r.Size, r.Count, cmp.Or(r.Type, "none"), cmp.Or(r.Op, "none"), r.Micros, r.AlgBW, r.BusBW, r.Calls, note)
		return err
	}
}
