package optim

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
	"github.com/kolo-go/kolo/distributed/tensor"
)

// member is a parameter that is being trained.
type member struct {
	Param
	bucket *bucket
	left   int           // backward passes until its gradient is whole
	input  tensor.Tensor // what is reduced: the gradient, or under Adasum the value
	before tensor.Tensor // under Adasum, the value before the step
}

// bucket is what one call reduces: a group, or a parameter that is in none.
type bucket struct {
	name    string
	options []distributed.CallOption
	members []*member
	wire    []tensor.Tensor // each member's input, or the memory that it is compressed into

	mu      sync.Mutex // guards the rest, and the members' left
	waiting int        // members whose gradients are not whole
	handle  *async.Handle[[]tensor.Tensor]
}

// plan gives every member its bucket.
func (d *Distributed) plan(members []*member) error {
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
	for n, rest := min(d.groupCount, len(members)), members; n > 0; n-- {
		size := (len(rest) + n - 1) / n
		groups, rest = append(groups, rest[:size]), rest[size:]
	}
	for i, group := range groups {
		names := make([]string, len(group))
		for j, m := range group {
			names[j] = m.Name
		}
		// The tag catches ranks whose groups have like shapes but other members.
		if len(group) > 0 {
			d.add(fmt.Sprintf("%s:group%d", d.name, i), group, distributed.Tag(strings.Join(names, " ")))
		}
	}
	for _, m := range members {
		if m.bucket == nil {
			d.add(d.name+"."+m.Name, []*member{m})
		}
	}
	return nil
}

func (d *Distributed) add(name string, members []*member, opts ...distributed.CallOption) {
	b := &bucket{name: name, members: members}
	b.options = append(b.options, distributed.Prescale(1/d.predivide), distributed.Postscale(d.predivide))
	b.options = append(b.options, opts...)
	for _, m := range members {
		wire, _ := d.compression.Compress(m.input)
		m.bucket, b.wire = b, append(b.wire, wire)
	}
	d.buckets = append(d.buckets, b)
}

func (b *bucket) reset(passes int) {
	b.waiting, b.handle = len(b.members), nil
	for _, m := range b.members {
		m.left = passes
	}
}

// start compresses the inputs and submits them.
func (b *bucket) start(e *async.Engine, op distributed.Op) {
	for i, m := range b.members {
		if err := convert(b.wire[i], m.input); err != nil {
			b.handle = async.Refuse[[]tensor.Tensor](e, b.name, err)
			return
		}
	}
	b.handle = e.GroupedAllReduce(b.name, b.wire, op, b.options...)
}

// finish waits for the results, and leaves them in the inputs.
func (b *bucket) finish(ctx context.Context) error {
	_, err := b.handle.Wait(ctx)
	for i := 0; i < len(b.members) && err == nil; i++ {
		err = convert(b.members[i].input, b.wire[i])
	}
	return err
}

// convert copies between an input and its wire form. If their types are equal, so is their memory.
func convert(dst, src tensor.Tensor) error {
	if dst.Type() == src.Type() {
		return nil
	}
	return dst.CopyFrom(src)
}
