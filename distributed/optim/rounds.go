package optim

import (
	"cmp"
	"context"
	"slices"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// A Sharded's rank owns its [distributed.Share] of each parameter's elements. Gradients and weights travel in rounds, through
// memory that all rounds use in turn. It has a block of equal length for each rank, and a block holds a stretch of that rank's share
// of some parameters. So small parameters travel together, a large one in pieces, and a rank's elements stay consecutive.
// One whose share is worth a round, and fits in that memory, travels alone: from its gradient and into its value, with no packing.

// A block has a sixteenth of a rank's bytes, within these bounds: a shorter one costs latency, and a longer one only memory.
const leastBlock, mostBlock, blocksInShare = 256 << 10, 4 << 20, 16

// round is one reducescatter of gradients, and later one allgather of weights.
type round struct {
	stretches []stretch
	alone     bool
	length    int           // of a block, in elements
	own, all  tensor.Tensor // this rank's block, and apart from that every rank's, unless the round's parameter is alone
}

// stretch is the elements from first up to end of each rank's share of a parameter, which lie at an index of its block.
// Where a share is an element shorter than rank 0's, that place in the block is unused.
type stretch struct {
	*member
	first, end, at int
}

// planRounds cuts members into rounds. It keeps their order within each type, but one that is alone passes a round that is still filling.
func planRounds(members []*member, group distributed.ComputationModel) (rounds []*round) {
	ranks := group.WorldSize()
	if ranks == 1 {
		return nil
	}
	members = slices.SortedStableFunc(slices.Values(members), func(a, b *member) int { return cmp.Compare(a.Value.Type(), b.Value.Type()) })
	longest := func(m *member) int { return (m.Value.Len() + ranks - 1) / ranks }
	share := 0
	for _, m := range members {
		share += longest(m) * m.Value.Type().Size()
	}
	block := min(max(share/blocksInShare, leastBlock), mostBlock, share)
	var r *round // the last, if it has room
	for _, m := range members {
		typ := m.Value.Type()
		if size := longest(m) * typ.Size(); size >= leastBlock && size <= block*(ranks+1) {
			at := len(rounds)
			if r != nil {
				at--
			}
			rounds = slices.Insert(rounds, at, &round{stretches: []stretch{{m, 0, longest(m), 0}}, alone: true, length: longest(m)})
			continue
		}
		for first, room := 0, block/typ.Size(); first < longest(m); {
			if r == nil || r.stretches[0].Value.Type() != typ {
				r = new(round)
				rounds = append(rounds, r)
			}
			n := min(longest(m)-first, room-r.length)
			r.stretches = append(r.stretches, stretch{m, first, first + n, r.length})
			if r.length, first = r.length+n, first+n; r.length == room {
				r = nil
			}
		}
	}
	words, _ := distributed.Alloc[float64](group, (block*(ranks+1)+7)/8) // aligned for either type, and left to the collector
	memory := distributed.BufferOf(words).Bytes()
	for _, r := range rounds {
		typ, blocks := r.stretches[0].Value.Type(), ranks+1
		if r.alone {
			blocks = 1
		}
		b, _ := distributed.BufferOfBytes(typ, memory[:r.length*blocks*typ.Size()]) // which is whole elements
		t := tensor.OfBuffer(b, []int{b.Len()})
		r.own, r.all = t.Rows(0, r.length), t.Rows(r.length, t.Len())
	}
	return rounds
}

// ready reports whether all of the round's gradients are whole.
func (r *round) ready() bool {
	return !slices.ContainsFunc(r.stretches, func(s stretch) bool { return s.left > 0 })
}

func (r *round) block(rank int) tensor.Tensor { return r.all.Rows(rank*r.length, (rank+1)*r.length) }

func valueOf(m *member) tensor.Tensor    { return m.Value }
func gradientOf(m *member) tensor.Tensor { return m.Grad }

func pack(inBlock, inParam []byte)   { copy(inBlock, inParam) }
func unpack(inBlock, inParam []byte) { copy(inParam, inBlock) }

// move copies between a block and a rank's shares of the round's weights or gradients.
func (s *Sharded) move(r *round, how func(inBlock, inParam []byte), block tensor.Tensor, rank int, of func(*member) tensor.Tensor) {
	size, bytes := block.Type().Size(), block.Buffer().Bytes()
	for _, part := range r.stretches {
		t := of(part.member)
		first, end := distributed.ShareOf(s.group, rank, t.Len())
		how(bytes[part.at*size:], t.Buffer().Bytes()[(first+part.first)*size:min(first+part.end, end)*size])
	}
}

// reduction is how far the rounds of a step's gradients have come.
type reduction struct {
	done    int
	pending *async.Handle[tensor.Tensor] // the next round's call
	err     error
}

func (s *Sharded) startRound() {
	r := s.rounds[s.reduction.done]
	all := r.all
	if r.alone {
		all = r.stretches[0].Grad.Reshape(r.stretches[0].Grad.Len())
	} else {
		for rank := range s.group.WorldSize() {
			s.move(r, pack, r.block(rank), rank, gradientOf)
		}
	}
	s.reduction.pending = s.engine.ReduceScatter(s.callName("reduce"), all, s.op,
		distributed.Prescale(1/s.predivide), distributed.Postscale(s.predivide), distributed.IntoBuffer(r.own.Buffer(), nil))
}

// finishRound leaves the pending round's result in this rank's shares of the gradients.
func (s *Sharded) finishRound(ctx context.Context) {
	r := s.rounds[s.reduction.done]
	_, err := s.reduction.pending.Wait(ctx)
	if s.reduction = (reduction{done: s.reduction.done + 1, err: err}); err == nil {
		s.move(r, unpack, r.own, s.engine.Rank(), gradientOf)
	}
}

// advance keeps the rounds going in the background, for as long as their gradients are whole.
func (s *Sharded) advance() {
	if r := s.reduction; r.pending != nil || r.err != nil || r.done == len(s.rounds) || !s.rounds[r.done].ready() {
		return
	}
	s.startRound()
	pending := s.reduction.pending
	go func() {
		<-pending.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.reduction.pending == pending { // or else Step has taken over
			s.finishRound(context.Background())
			s.advance()
		}
	}()
}

// reduceRest runs the rounds that are left, on the gradients as they stand.
func (s *Sharded) reduceRest(ctx context.Context) error {
	for s.reduction.err == nil && s.reduction.done < len(s.rounds) {
		if s.reduction.pending == nil {
			s.startRound()
		}
		s.finishRound(ctx)
	}
	return s.reduction.err
}

// gatherWeights gives every rank the others' shares.
func (s *Sharded) gatherWeights(ctx context.Context) error {
	me := s.engine.Rank()
	for _, r := range s.rounds {
		s.move(r, pack, r.own, me, valueOf)
		own, all := r.own, r.all
		if r.alone {
			all = r.stretches[0].Value
			first, end := distributed.Share(s.group, all.Len())
			own = own.Rows(0, end-first)
		}
		if _, err := s.engine.AllGather(s.callName("gather"), own, distributed.IntoBuffer(all.Buffer(), nil)).Wait(ctx); err != nil {
			return err
		}
		for rank := range s.group.WorldSize() {
			if rank != me && !r.alone {
				s.move(r, unpack, r.block(rank), rank, valueOf)
			}
		}
	}
	return nil
}
