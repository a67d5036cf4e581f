package sampler

// The sizes of MT19937's state and of its twist.
const stateWords, twistOffset = 624, 397

// Generator gives the random numbers of PyTorch's CPU generator, an MT19937. It
// is a source for math/rand/v2, and serves one goroutine.
type Generator struct {
	state [stateWords]uint32
	next  int
}

// NewGenerator returns the generator that torch.manual_seed(seed) makes. As
// there, only the low 32 bits of the seed count.
func NewGenerator(seed int64) *Generator {
	g := new(Generator)
	word := uint32(seed)
	for i := range g.state {
		g.state[i] = word
		word = 1812433253*(word^word>>30) + uint32(i+1)
	}
	return g
}

// uint32 twists one word of the state, and tempers it.
func (g *Generator) uint32() uint32 {
	i := g.next
	g.next = (i + 1) % stateWords
	joined := g.state[i]&(1<<31) | g.state[g.next]&(1<<31-1)
	x := g.state[(i+twistOffset)%stateWords] ^ joined>>1 ^ (joined&1)*0x9908b0df
	g.state[i] = x
	x ^= x >> 11
	x ^= x << 7 & 0x9d2c5680
	x ^= x << 15 & 0xefc60000
	return x ^ x>>18
}

// Uint64 returns the next 64 bits.
func (g *Generator) Uint64() uint64 {
	high := g.uint32()
	return uint64(high)<<32 | uint64(g.uint32())
}

// Perm returns the numbers below n in the order that torch.randperm gives them.
func (g *Generator) Perm(n int) []int {
	p := count(n)
	for i := range len(p) - 1 {
		j := i + int(g.uint32())%(n-i)
		p[i], p[j] = p[j], p[i]
	}
	return p
}

// count returns the numbers below n.
func count(n int) []int {
	p := make([]int, max(n, 0))
	for i := range p {
		p[i] = i
	}
	return p
}
