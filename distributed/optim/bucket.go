package optim

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/tensor"
	"github.com/kolo-go/kolo/internal/kernel"
)

// member is a parameter that is being trained.
type member struct {
	Param
	bucket *bucket
	left   int           // backward passes until its gradient is whole
	marked bool          // ready at least once in this step
	used   bool          // see noteUse
	input  tensor.Tensor // what is reduced: the gradient, or under Adasum the value
	before tensor.Tensor // under Adasum, the value before the step
}

func namesOf(members []*member) (names []string) {
	for _, m := range members {
		names = append(names, m.Name)
	}
	return names
}

// bucket is what one call reduces: a group, or a parameter that is in none.
type bucket struct {
	suffix, name string // what follows the optimizer's name, and the two together
	options      []distributed.CallOption
	members      []*member
	wire         []tensor.Tensor // each member's input, or the memory that it is compressed into

	mu      sync.Mutex // guards the rest, and the members' left
	waiting int        // members whose gradients are not whole
	handle  *async.Handle[[]tensor.Tensor]
}

// plan gives every member its bucket.
func (d *Distributed) plan() error {
	groups := make([][]*member, len(d.groups))
	grouped := make(map[string]bool)
	for i, names := range d.groups {
		for _, name := range names {
			m, known := d.byName[name]
			switch {
			case !known:
				return invalid("group %d lists %q, which is no parameter", i, name)
			case grouped[name]:
				return invalid("%q is listed twice in the groups", name)
			case m != nil:
				groups[i] = append(groups[i], m)
			}
			grouped[name] = true
		}
	}
	for n, rest := min(d.groupCount, len(d.members)), d.members; n > 0; n-- {
		size := (len(rest) + n - 1) / n
		groups, rest = append(groups, rest[:size]), rest[size:]
	}
	for i, group := range groups {
		// The tag catches ranks whose groups have like shapes but other members.
		if len(group) > 0 {
			d.add(fmt.Sprintf(":group%d", i), group, distributed.Tag(strings.Join(namesOf(group), " ")))
		}
	}
	for _, m := range d.members {
		if m.bucket == nil {
			d.add("."+m.Name, []*member{m})
		}
	}
	return nil
}

func (d *Distributed) add(suffix string, members []*member, opts ...distributed.CallOption) {
	b := &bucket{suffix: suffix, members: members}
	b.options = append([]distributed.CallOption{distributed.Prescale(1 / d.predivide), distributed.Postscale(d.predivide)}, opts...)
	for _, m := range members {
		m.bucket = b
	}
	d.buckets = append(d.buckets, b)
}

// makeWires gives the buckets what they send. On the host, inputs are compressed into the memory that the group reduces fastest.
func (d *Distributed) makeWires(group distributed.ComputationModel) {
	room := func(t tensor.Tensor) int {
		if t.OnDevice() || d.compression.wire(t.Type()) == t.Type() {
			return 0
		}
		return (t.Len() + 31) &^ 31 // whole cache lines
	}
	total := 0
	for _, m := range d.members {
		total += room(m.input)
	}
	memory, _ := distributed.Alloc[uint16](group, total) // which is left to the collector
	for _, b := range d.buckets {
		for _, m := range b.members {
			var wire tensor.Tensor
			if n := room(m.input); n == 0 {
				wire, _ = d.compression.Compress(m.input)
			} else {
				halves, _ := distributed.BufferOfBytes(d.compression.wire(m.input.Type()), distributed.BufferOf(memory[:m.input.Len()]).Bytes())
				wire, memory = tensor.OfBuffer(halves, m.input.Shape()), memory[n:]
			}
			b.wire = append(b.wire, wire)
		}
	}
}

func (b *bucket) reset(passes int) {
	b.waiting, b.handle = len(b.members), nil
	for _, m := range b.members {
		m.left, m.marked = passes, false
	}
}

// start compresses the inputs and submits them.
func (b *bucket) start(e *async.Engine, op distributed.Op) {
	for i, m := range b.members {
		if op != distributed.Adasum {
			m.noteUse()
		}
		if b.wire[i].Type() == m.input.Type() { // and so is their memory
			continue
		}
		if err := b.wire[i].CopyFrom(m.input); err != nil {
			b.handle = async.Refuse[[]tensor.Tensor](e, b.name, err)
			return
		}
	}
	b.handle = e.GroupedAllReduce(b.name, b.wire, op, b.options...)
}

// finish waits for the results, and leaves them in the inputs. Where compression
// has overflowed, which all ranks see alike, it reduces the input itself.
func (d *Distributed) finish(ctx context.Context, b *bucket) error {
	if _, err := b.handle.Wait(ctx); err != nil {
		return err
	}
	var again []tensor.Tensor
	for i, m := range b.members {
		if m.input.Type() == b.wire[i].Type() {
			continue
		}
		if result := b.wire[i].Host(); !kernel.Finite(result.Type(), result.Buffer().Bytes()) {
			again = append(again, m.input)
		} else if err := m.input.CopyFrom(result); err != nil {
			return err
		}
	}
	if again == nil {
		return nil
	}
	if !d.warned {
		d.warned = true
		cmp.Or(d.logger, slog.Default()).Warn("kolo: a gradient is not finite when compressed, and is reduced again without compression",
			"name", b.name, "compression", d.compression)
	}
	_, err := d.engine.GroupedAllReduce(b.name+":uncompressed", again, d.op, b.options...).Wait(ctx)
	return err
}
