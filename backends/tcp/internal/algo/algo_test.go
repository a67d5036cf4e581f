package algo

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/kernel"
)

var byteSum = driver.Reduction{Type: driver.Uint8, Op: driver.Sum, Scale: 1}

// trial is a random layout and length.
type trial struct {
	*rand.Rand
	net    *network
	n      int
	inputs [][]byte
}

func trials(t *testing.T, test func(tr trial) error) {
	for seed := range uint64(80) {
		source := rand.NewChaCha8([32]byte{byte(seed)})
		tr := trial{Rand: rand.New(source)}
		tr.n = 1 + tr.IntN(13)
		hosts, nodes := make([]string, tr.n), 1+tr.IntN(5)
		for r := range hosts {
			hosts[r] = fmt.Sprint(tr.IntN(nodes))
		}
		length := tr.IntN([]int{4, 2000, 100_000, 400_000, 1_500_000}[seed%5])
		for range hosts {
			input := make([]byte, length)
			_, _ = source.Read(input)
			tr.inputs = append(tr.inputs, input)
		}
		if tr.net = newNetwork(hosts, 0); seed%3 == 0 {
			tr.net.stream()
		}
		if seed%7 < 2 {
			tr.net.deepen(leastDepth + 1 + tr.IntN(8))
		}
		if seed >= 60 { // ranks that share memory, in which no buffer lies
			hosts = make([]string, tr.n)
			if tr.net = newNetwork(hosts, 1); seed%4 > 0 {
				tr.net.crowd()
			}
		}
		require.NoError(t, test(tr), "seed %d: %d bytes on hosts %v", seed, length, hosts)
	}
}

func (tr trial) sum() []byte {
	sum := make([]byte, len(tr.inputs[0]))
	for _, input := range tr.inputs {
		for i, x := range input {
			sum[i] += x
		}
	}
	return sum
}

// bounds cuts the length at random, with some parts empty.
func (tr trial) bounds() []int {
	bounds := []int{0, len(tr.inputs[0])}
	for len(bounds) <= tr.n {
		if tr.IntN(4) == 0 {
			bounds = append(bounds, bounds[tr.IntN(len(bounds))])
		} else {
			bounds = append(bounds, tr.IntN(bounds[1]+1))
		}
	}
	slices.Sort(bounds)
	return bounds
}

func same(err error, got, want []byte) error {
	if err == nil && !bytes.Equal(got, want) {
		return errors.New("wrong result")
	}
	return err
}

func TestAllReduce(t *testing.T) {
	trials(t, func(tr trial) error {
		want, r := tr.sum(), byteSum
		if tr.IntN(2) == 0 {
			r.Scale = 0.5
			for i := range want {
				want[i] /= 2
			}
		}
		return tr.net.run(func(g *Group) error {
			return same(g.AllReduce(7, tr.inputs[g.rank], tr.inputs[g.rank], r), tr.inputs[g.rank], want)
		})
	})
}

// A vector of more pieces than a pipeline holds, on links whose windows are no wider than they must be.
func TestDeepPipelines(t *testing.T) {
	for _, hosts := range []string{"ab", "abc", "aabb", "aab"} {
		for _, depth := range []int{leastDepth + 1, 2*leastDepth + 1} {
			tr := trial{net: newNetwork(strings.Split(hosts, ""), 0)}
			tr.net.deepen(depth)
			for rank := range hosts {
				tr.inputs = append(tr.inputs, make([]byte, len(hosts)*(depth+2)*longPiece+100))
				_, _ = rand.NewChaCha8([32]byte{byte(rank)}).Read(tr.inputs[rank])
			}
			want := tr.sum()
			require.NoError(t, tr.net.run(func(g *Group) error {
				own := tr.inputs[g.rank]
				if err := same(g.AllReduce(7, own, own, byteSum), own, want); err != nil {
					return err
				}
				if g.rank != 1 {
					clear(own)
				}
				return same(g.Broadcast(own, 1), own, want)
			}), "depth %d on hosts %s", depth, hosts)
		}
	}
}

// The depth follows a measured time, so it differs from run to run.
func TestTheDepthChangesNoBitOfASum(t *testing.T) {
	for _, hosts := range []string{"abc", "aabb", "aab", "aaabb"} {
		var sums [][]float32
		for _, depth := range []int{leastDepth, 4 * leastDepth} {
			net, vectors := newNetwork(strings.Split(hosts, ""), 0), make([][]float32, len(hosts))
			net.deepen(depth)
			for rank := range vectors {
				random := rand.New(rand.NewPCG(uint64(rank), 0))
				for range 2 * longPiece {
					vectors[rank] = append(vectors[rank], random.Float32())
				}
			}
			require.NoError(t, net.run(func(g *Group) error {
				own := unsafe.Slice((*byte)(unsafe.Pointer(&vectors[g.rank][0])), 4*len(vectors[g.rank]))
				return g.AllReduce(7, own, own, driver.Reduction{Type: driver.Float32, Op: driver.Sum, Scale: 1})
			}))
			sums = append(sums, vectors[0])
		}
		assert.True(t, slices.Equal(sums[0], sums[1]), hosts)
	}
}

func TestAStarGivesTheBitsOfDoubling(t *testing.T) {
	for n := 3; n <= MostInStar; n++ {
		for _, typ := range []driver.Type{driver.Float32, driver.BFloat16} {
			var sums [2][][]byte
			for crowded := range sums {
				net := newNetwork(make([]string, n), 1)
				if sums[crowded] = make([][]byte, n); crowded == 1 {
					net.crowd()
				}
				require.NoError(t, net.run(func(g *Group) error {
					random, buf := rand.New(rand.NewPCG(2, uint64(g.rank))), []byte(nil)
					for range 200 {
						buf = binary.NativeEndian.AppendUint32(buf, math.Float32bits(float32(random.NormFloat64()))&^0x4000)
					}
					sums[crowded][g.rank] = buf
					return g.AllReduce(7, buf, buf, driver.Reduction{Type: typ, Op: driver.Sum, Scale: 1.0 / 3})
				}))
				assert.Equal(t, crowded == 1 || n == 3, net.costs[0].links == n-1)
			}
			assert.Equal(t, sums[0], sums[1], "%v on %d ranks", typ, n)
		}
	}
}

func TestDepthGrowsWithTheRoundTripUpToALimit(t *testing.T) {
	assert.Equal(t, leastDepth, DepthFor(100*time.Microsecond))
	assert.GreaterOrEqual(t, DepthFor(20*time.Millisecond)*longPiece, 12_500_000, "what 10 Gbit/s carries in 10 ms")
	assert.Equal(t, DepthFor(50*time.Millisecond), DepthFor(time.Hour))
}

// Some ranks reduce in place. The others start with noise in dst, and their src is watched.
func TestAllReduceOutOfPlace(t *testing.T) {
	trials(t, func(tr trial) error {
		want, r, inPlace := tr.sum(), byteSum, tr.Uint64()&tr.Uint64()
		if tr.IntN(2) == 0 {
			r.Scale = 0.5
			for i := range want {
				want[i] /= 2
			}
		}
		return tr.net.run(func(g *Group) error {
			src, dst := slices.Clone(tr.inputs[g.rank]), bytes.Repeat([]byte{0x5a}, len(want))
			if inPlace>>g.rank&1 == 1 {
				return same(g.AllReduce(7, src, src, r), src, want)
			}
			return same(same(g.AllReduce(7, dst, src, r), dst, want), src, tr.inputs[g.rank])
		})
	})
}

// spy is a Link that runs a function before each Send.
type spy struct {
	Link
	sending func()
}

func (s spy) Send(head, body []byte) error {
	s.sending()
	return s.Link.Send(head, body)
}

func TestOutOfPlaceMakesNoCopyOfSrc(t *testing.T) {
	for _, layout := range []string{"aa", "aaa", "aaaa", "ab", "abcd", "aabb", "aab"} {
		for _, length := range []int{8, 100_000, 600_000} {
			net := newNetwork(strings.Split(layout, ""), 0)
			require.NoError(t, net.run(func(g *Group) error {
				src, dst := bytes.Repeat([]byte{1}, length), make([]byte, length)
				connect, copied := g.connect, false
				g.connect = func(rank int) (Link, error) {
					l, err := connect(rank)
					// No sum is 1, so a 1 in dst is a copy of the input.
					return spy{l, func() { copied = copied || bytes.IndexByte(dst, 1) >= 0 }}, err
				}
				err := same(g.AllReduce(7, dst, src, byteSum), dst, bytes.Repeat([]byte{byte(g.size)}, length))
				assert.False(t, copied, "rank %d of %s, %d bytes", g.rank, layout, length)
				return err
			}))
		}
	}
}

func TestReduceScatter(t *testing.T) {
	trials(t, func(tr trial) error {
		want, bounds := tr.sum(), tr.bounds()
		return tr.net.run(func(g *Group) error {
			from, to, src := bounds[g.rank], bounds[g.rank+1], slices.Clone(tr.inputs[g.rank])
			dst := make([]byte, to-from)
			return same(same(g.ReduceScatter(7, dst, src, bounds, byteSum), dst, want[from:to]), src, tr.inputs[g.rank])
		})
	})
}

func TestAllGather(t *testing.T) {
	trials(t, func(tr trial) error {
		var want []byte
		bounds := tr.bounds()
		for r, input := range tr.inputs {
			want = append(want, input[bounds[r]:bounds[r+1]]...)
		}
		return tr.net.run(func(g *Group) error { return same(g.AllGather(tr.inputs[g.rank], bounds), tr.inputs[g.rank], want) })
	})
}

func TestBroadcast(t *testing.T) {
	trials(t, func(tr trial) error {
		root := tr.IntN(tr.n)
		want := slices.Clone(tr.inputs[root])
		return tr.net.run(func(g *Group) error {
			return same(g.CheckedBroadcast(7, tr.inputs[g.rank], root), tr.inputs[g.rank], want)
		})
	})
}

func TestAllToAll(t *testing.T) {
	trials(t, func(tr trial) error {
		parts := make([][][]byte, tr.n)
		for from, input := range tr.inputs {
			bounds := tr.bounds()
			for to := range tr.n {
				parts[from] = append(parts[from], input[bounds[to]:bounds[to+1]])
			}
		}
		return tr.net.run(func(g *Group) error {
			var recv, want [][]byte
			for _, sent := range parts {
				recv, want = append(recv, make([]byte, len(sent[g.rank]))), append(want, sent[g.rank])
			}
			return same(g.AllToAll(recv, parts[g.rank]), slices.Concat(recv...), slices.Concat(want...))
		})
	})
}

func TestAllToAllAmongManyRanksOfAHost(t *testing.T) {
	for _, n := range []int{17, 33} {
		part := func(from, to int) []byte {
			b := make([]byte, (from*7+to*3)%5*(leastDepth*allPairsPiece(n)*2/3))
			_, _ = rand.NewChaCha8([32]byte{byte(from), byte(to)}).Read(b)
			return b
		}
		require.NoError(t, newNetwork(make([]string, n), 1).run(func(g *Group) error {
			var send, recv, want [][]byte
			for r := range n {
				send, want = append(send, part(g.rank, r)), append(want, part(r, g.rank))
				recv = append(recv, make([]byte, len(want[r])))
			}
			err := g.AllToAll(recv, send)
			return same(err, slices.Concat(recv...), slices.Concat(want...))
		}))
	}
}

func TestEveryRankLearnsOfAnyOddOne(t *testing.T) {
	trials(t, func(tr trial) error {
		odd, want := tr.IntN(tr.n), tr.sum()
		return tr.net.run(func(g *Group) (err error) {
			buf := slices.Clone(tr.inputs[g.rank])
			if g.rank == odd {
				err = g.CheckedBroadcast(8, buf[:len(buf)/50], odd)
			} else {
				err = g.AllReduce(7, buf, buf, byteSum)
			}
			if tr.n > 1 && !errors.Is(err, driver.ErrDiffers) {
				return fmt.Errorf("rank %d missed the difference: %w", g.rank, err)
			}
			if !bytes.Equal(buf, tr.inputs[g.rank]) {
				return errors.New("the buffer was touched")
			}
			return same(g.AllReduce(7, buf, buf, byteSum), buf, want)
		})
	})
}

// Every call sends data ahead of the verdict, which the others must drop whatever they called.
func TestAnyTwoCallsThatDifferLeaveTheLinksClean(t *testing.T) {
	equal := func(g *Group, buf []byte) (whole []byte, bounds []int) {
		for r := range g.size + 1 {
			bounds = append(bounds, r*(len(buf)/g.size))
		}
		return buf[:bounds[g.size]], bounds
	}
	calls := []func(g *Group, digest uint64, dst, src []byte) error{
		func(g *Group, digest uint64, _, _ []byte) error { return g.Check(digest) },
		func(g *Group, digest uint64, dst, src []byte) error { return g.AllReduce(digest, dst, src, byteSum) },
		func(g *Group, digest uint64, dst, _ []byte) error { return g.CheckedBroadcast(digest, dst, 0) },
		func(g *Group, digest uint64, dst, src []byte) error {
			dst, _ = equal(g, dst)
			return g.CheckedAllToAll(digest, dst, src[:len(dst)])
		},
		func(g *Group, digest uint64, dst, src []byte) error {
			dst, bounds := equal(g, dst)
			return g.CheckedAllGather(digest, dst, src[:bounds[1]], bounds)
		},
		func(g *Group, digest uint64, dst, src []byte) error {
			src, bounds := equal(g, src)
			return g.ReduceScatter(digest, dst[:bounds[1]], src, bounds, byteSum)
		},
	}
	trials(t, func(tr trial) error {
		odd, want, pairs := tr.IntN(tr.n), tr.sum(), tr.Perm(len(calls) * len(calls))[:6]
		return tr.net.run(func(g *Group) error {
			blank, src := bytes.Repeat([]byte{byte(g.rank)}, len(want)), tr.inputs[g.rank]
			dst := slices.Clone(blank)
			for _, pair := range pairs {
				call, digest := calls[pair%len(calls)], uint64(7)
				if g.rank == odd {
					call, digest = calls[pair/len(calls)], 8
				}
				if err := call(g, digest, dst, src); tr.n > 1 && (!errors.Is(err, driver.ErrDiffers) || !bytes.Equal(dst, blank)) {
					return fmt.Errorf("rank %d missed the difference in pair %d, or wrote a result: %w", g.rank, pair, err)
				}
			}
			return same(g.AllReduce(7, dst, src, byteSum), dst, want)
		})
	})
}

func TestEqualParts(t *testing.T) {
	trials(t, func(tr trial) error {
		n, places, bounds := len(tr.inputs[0])/tr.n, tr.Uint64(), []int{0}
		for r := range tr.n {
			bounds = append(bounds, (r+1)*n)
		}
		column := func(r int) (parts []byte) {
			for _, input := range tr.inputs {
				parts = append(parts, input[r*n:][:n]...)
			}
			return parts
		}
		return tr.net.run(func(g *Group) error {
			dst, src := make([]byte, tr.n*n), tr.inputs[g.rank]
			if err := same(g.CheckedAllToAll(7, dst, src[:len(dst)]), dst, column(g.rank)); err != nil {
				return err
			}
			src = src[:n]
			if at := []int{-1, g.rank * n, 0, (len(dst) - n) / 2}[places>>(2*g.rank)&3]; at >= 0 {
				src = dst[at:][:copy(dst[at:], src)]
			}
			return same(g.CheckedAllGather(7, dst, src, bounds), dst, column(0))
		})
	})
}

func TestArenasGiveTheRingsBitsWithoutItsCopies(t *testing.T) {
	const length = 400_004
	for _, n := range []int{2, 3, 5} {
		for _, scale := range []float64{1, 1.0 / 3} {
			// reduce returns rank 0's result, and the most that a rank sent.
			reduce := func(outside, noMap, apart int) ([]byte, int) {
				net := newNetwork(make([]string, n), length+1000)
				net.noMap = noMap
				results := make([][]byte, n)
				require.NoError(t, net.run(func(g *Group) error {
					buf := net.arenas[g.rank][100*g.rank:][:length]
					if g.rank == outside {
						buf = make([]byte, length)
					}
					source := rand.New(rand.NewPCG(1, uint64(g.rank)))
					for i := 0; i < length; i += 4 {
						binary.NativeEndian.PutUint32(buf[i:], math.Float32bits(float32(source.NormFloat64())))
					}
					src := buf
					if g.rank == apart {
						src = slices.Clone(buf)
						clear(buf)
					}
					results[g.rank] = buf
					return g.AllReduce(7, buf, src, driver.Reduction{Type: driver.Float32, Op: driver.Sum, Scale: scale})
				}))
				require.Len(t, slices.CompactFunc(results, bytes.Equal), 1, "ranks got different bits")
				return results[0], slices.MaxFunc(net.costs, func(a, b cost) int { return a.sent - b.sent }).sent
			}
			direct, sent := reduce(-1, -1, -1)
			assert.Less(t, sent, 1000)
			for _, fallback := range [][3]int{{1, -1, -1}, {-1, 1, -1}, {-1, -1, 1}} {
				ring, sent := reduce(fallback[0], fallback[1], fallback[2])
				assert.Greater(t, sent, length/2)
				assert.True(t, bytes.Equal(direct, ring), "%d ranks, scale %v", n, scale)
			}
		}
	}
}

// Each call runs with all buffers in arenas, with one rank's outside, and with a rank that cannot map.
func TestCallsInArenasGiveTheLinksResultWithoutItsCopies(t *testing.T) {
	const part = 800_064 // which is too long for a link to hold
	sum := driver.Reduction{Type: driver.Float32, Op: driver.Sum, Scale: 1.0 / 3}
	halves := driver.Reduction{Type: driver.BFloat16, Op: driver.Sum, Scale: 1}
	for name, call := range map[string]func(g *Group, dst, src []byte, bounds []int) error{
		"broadcast": func(g *Group, _, src []byte, _ []int) error { return g.CheckedBroadcast(7, src, 1) },
		"allgather": func(g *Group, dst, src []byte, bounds []int) error {
			return g.CheckedAllGather(7, dst, src[:part], bounds)
		},
		"ragged allgather": func(g *Group, _, src []byte, bounds []int) error {
			bounds[1] = 0
			return g.AllGather(src, bounds)
		},
		"reducescatter": func(g *Group, dst, src []byte, bounds []int) error {
			return g.ReduceScatter(7, dst[:part], src, bounds, sum)
		},
		"in place": func(g *Group, _, src []byte, bounds []int) error {
			return g.ReduceScatter(7, src[bounds[g.rank]:][:part], src, bounds, halves)
		},
		"alltoall": func(g *Group, dst, src []byte, _ []int) error { return g.CheckedAllToAll(7, dst, src) },
		"message": func(g *Group, dst, src []byte, _ []int) error {
			l, _ := g.link(1 - min(g.rank, 1))
			switch arenas := (&Arenas{Memory: g.direct.Memory}); g.rank {
			case 0:
				return Send(l, src, arenas)
			case 1:
				return Recv(l, dst, 0, arenas)
			}
			return nil
		},
	} {
		for _, n := range []int{2, 3} {
			run := func(outside, noMap int) (results [][]byte, mostSent int) {
				net := newNetwork(make([]string, n), n*part+1000)
				net.noMap, results = noMap, make([][]byte, 2*n)
				require.NoError(t, net.run(func(g *Group) error {
					dst, src, bounds := make([]byte, n*part), net.arenas[g.rank][64*g.rank:][:n*part], []int(nil)
					if g.rank == outside {
						src = make([]byte, n*part)
					}
					for i := 0; i < len(src); i += 4 {
						binary.NativeEndian.PutUint32(src[i:], math.Float32bits(float32(i%1009)/float32(3+g.rank))&^0x4000)
					}
					results[g.rank], results[n+g.rank] = dst, src
					return call(g, dst, src, kernel.EqualBounds(&bounds, n, part))
				}), name)
				return results, slices.MaxFunc(net.costs, func(a, b cost) int { return a.sent - b.sent }).sent
			}
			direct, sent := run(-1, -1)
			assert.Less(t, sent, 1000, name)
			for _, fallback := range [][2]int{{0, -1}, {-1, 1}} {
				byLinks, sent := run(fallback[0], fallback[1])
				assert.GreaterOrEqual(t, sent, part, name)
				assert.True(t, slices.EqualFunc(direct, byLinks, bytes.Equal), "%s on %d ranks", name, n)
			}
		}
	}
}

func TestCosts(t *testing.T) {
	for _, layout := range [][2]int{{2, 2}, {7, 7}, {16, 16}, {24, 4}, {33, 1}} {
		n, perHost := layout[0], layout[1]
		hosts := make([]string, n)
		for r := range hosts {
			hosts[r] = fmt.Sprint(r / perHost)
		}
		logN := bits.Len(uint(n))
		for _, length := range []int{8, 2 << 20} {
			net := newNetwork(hosts, 0)
			require.NoError(t, net.run(func(g *Group) error { return g.AllReduce(7, make([]byte, length), make([]byte, length), byteSum) }))
			for rank, c := range net.costs {
				assert.LessOrEqual(t, c.links, logN+4, "links of rank %d in %v", rank, layout)
				if length == 8 {
					assert.LessOrEqual(t, c.rounds, logN+1, "rounds of rank %d in %v", rank, layout)
				} else {
					assert.Less(t, c.sent, 2*length+1000, "bytes of rank %d in %v", rank, layout)
				}
			}
		}
	}
}

// The inputs lie in arenas or outside them, and the parts start within cache lines.
func TestResultsTooLongForTheCaches(t *testing.T) {
	const n, part = 3, kernel.LeastUncached/3 + 1001
	inputs, source := make([][]byte, n), rand.NewChaCha8([32]byte{})
	for rank := range inputs {
		inputs[rank] = make([]byte, n*part)
		_, _ = source.Read(inputs[rank])
	}
	partsFor := func(rank int) (parts []byte) {
		for _, input := range inputs {
			parts = append(parts, input[rank*part:][:part]...)
		}
		return parts
	}
	for _, inArena := range []bool{false, true} {
		net := newNetwork(make([]string, n), n*part)
		require.NoError(t, net.run(func(g *Group) error {
			dst, src, bounds := make([]byte, n*part), net.arenas[g.rank], []int(nil)
			if !inArena {
				src = make([]byte, n*part)
			}
			copy(src, inputs[g.rank])
			return errors.Join(
				same(g.CheckedAllGather(7, dst, src[part:2*part], kernel.EqualBounds(&bounds, n, part)), dst, partsFor(1)),
				same(g.CheckedAllToAll(7, dst, src), dst, partsFor(g.rank)),
				same(g.CheckedBroadcast(7, src, 1), src, inputs[1]),
			)
		}), "in arenas: %v", inArena)
	}
}

func TestAMappingOutlivesTheFailureToExtendIt(t *testing.T) {
	const part = 64 << 10
	net := newNetwork(make([]string, 2), extentFor(1)+2*part)
	net.mostMapped = extentFor(1)
	require.NoError(t, net.run(func(g *Group) error {
		near, far, dst := net.arenas[g.rank][:2*part], net.arenas[g.rank][extentFor(1):], make([]byte, 2*part)
		near[0], far[0], far[part] = 1, 5, 5
		want := func(x byte) []byte { return append([]byte{x}, make([]byte, 2*part-1)...) }
		return errors.Join(
			same(g.AllReduce(7, near, near, byteSum), near, want(2)),
			same(g.CheckedAllToAll(7, dst, far), dst, far),
			same(g.AllReduce(7, near, near, byteSum), near, want(4)),
		)
	}))
}
