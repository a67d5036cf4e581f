// Package bench times collectives, and checks the results of the calls it times.
//
// A workload says what to call and what must come of it. The timing loop, which
// knows no collective, runs any workload in batches. The programs in bench/mpi
// and bench/python follow the same method: change them together.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kolo-go/kolo/distributed"
)

// ErrWrong reports that a collective gave a wrong result.
var ErrWrong = errors.New("wrong result")

// Config says what to measure. All ranks pass the same.
type Config struct {
	Collective string // one of [Collectives]
	Type       string // one of [Types]
	Op         string // one of [Ops]; used by reductions only
	Root       int    // used by reduce and broadcast only
	Sizes      []int  // bytes in the whole vector; a barrier has none
	Host       bool   // whether to use slices even if the model has a device
	Alloc      bool   // whether to use slices from [distributed.Alloc]

	// Workloads are some of [Workloads]. If there are any, they are measured in place of Sizes.
	Workloads []string

	Budget     time.Duration // how long to measure each size; warming up takes a fifth more
	Iterations int           // if positive, the number of calls to time instead
}

// Result is the measurement of one size.
type Result struct {
	Collective string `json:"collective"`
	Workload   string `json:"workload,omitempty"`
	Tensors    int    `json:"tensors,omitempty"` // in the workload
	Type       string `json:"type,omitempty"`
	Op         string `json:"op,omitempty"`
	Backend    string `json:"backend"`
	Ranks      int    `json:"ranks"`
	Alloc      bool   `json:"alloc"`
	Device     string `json:"device,omitempty"` // the kind that held the buffers; empty for the host

	Size    int     `json:"size"`  // bytes in the whole vector, after rounding
	Count   int     `json:"count"` // elements in it, or in one part if it has a part for each rank
	Micros  float64 `json:"time_us"`
	AlgBW   float64 `json:"algbw"` // GB/s
	BusBW   float64 `json:"busbw"` // GB/s
	Calls   int     `json:"calls"`
	Batches int     `json:"batches"`
}

// Validate reports what is wrong with c on any number of ranks.
func (c Config) Validate() error {
	coll, errCollective := find("collective", collectives, c.Collective)
	elem, errType := find("type", elements, c.Type)
	op, errOp := find("op", ops, c.Op)
	if err := cmp.Or(errCollective, errType, errOp); err != nil {
		return err
	}
	for _, name := range c.Workloads {
		if _, err := find("workload", steps, name); err != nil {
			return err
		}
	}
	switch {
	case len(c.Workloads) > 0 && coll.kind != allReduce:
		return fmt.Errorf("a workload is made of allreduces, not of %s", coll.name)
	case coll.reduces && !op.Takes(elem.Type):
		return fmt.Errorf("op %s does not take %s", c.Op, c.Type)
	case c.Budget <= 0:
		return fmt.Errorf("the time for each size is %v, and must be positive", c.Budget)
	case c.Iterations < 0:
		return fmt.Errorf("the number of iterations is %d, and must not be negative", c.Iterations)
	case coll.kind != barrier && len(c.Workloads) == 0 && (len(c.Sizes) == 0 || slices.Min(c.Sizes) < 0):
		return errors.New("there must be at least one size, and none negative")
	}
	return nil
}

// Run measures each size in turn and passes its result to report, on every rank.
// If any rank sees a wrong result, all return an error that wraps [ErrWrong].
func Run(ctx context.Context, m distributed.ComputationModel, c Config, report func(Result) error) error {
	if err := c.Validate(); err != nil {
		return fmt.Errorf("%w: %w", distributed.ErrInvalid, err)
	}
	coll, _ := find("collective", collectives, c.Collective)
	elem, _ := find("type", elements, c.Type)
	op, _ := find("op", ops, c.Op)
	n := m.WorldSize()
	switch {
	case c.Root < 0 || c.Root >= n:
		return fmt.Errorf("%w: root %d is not among ranks 0 to %d", distributed.ErrInvalid, c.Root, n-1)
	case coll.kind == sendRecv && n == 1:
		return fmt.Errorf("%w: sendrecv needs at least 2 ranks", distributed.ErrInvalid)
	}

	r := Result{Collective: coll.name, Type: elem.String(), Backend: m.Backend(), Ranks: n, Alloc: c.Alloc}
	if !c.Host && !c.Alloc && coll.kind != barrier {
		r.Device = m.Device().Kind
	}
	if coll.reduces {
		r.Op = nameOf(op)
	} else {
		op = 0
	}
	if len(c.Workloads) > 0 {
		return runNamed(ctx, m, c, r, report)
	}
	if coll.kind == barrier {
		c.Sizes, r.Type = []int{0}, ""
	}
	parts := 1
	if coll.parted {
		parts = n
	}
	for _, size := range c.Sizes {
		r.Count = max(size/elem.Size()/parts, min(size, 1))
		r.Size = r.Count * parts * elem.Size()
		w, err := elem.prepare(m, call{kind: coll.kind, op: op, root: c.Root, count: r.Count, alloc: c.Alloc, device: r.Device != ""})
		if err != nil {
			return err
		}
		if err := r.measure(ctx, m, w, c); err != nil {
			return fmt.Errorf("%s of %d bytes: %w", coll.name, r.Size, err)
		}
		if err := report(r); err != nil {
			return err
		}
	}
	return nil
}

// measure times w, releases it, and fills in r's figures.
func (r *Result) measure(ctx context.Context, m distributed.ComputationModel, w workload, c Config) error {
	defer w.release()
	t, err := measure(ctx, m, w, c.Budget, c.Iterations)
	if err != nil {
		return err
	}
	coll, _ := find("collective", collectives, c.Collective)
	r.Micros, r.Calls, r.Batches = t.nanos/1e3, t.calls, t.batches
	r.AlgBW = float64(r.Size) / t.nanos
	r.BusBW = r.AlgBW * coll.busFactor(r.Ranks)
	return nil
}

var ops = []distributed.Op{
	distributed.Sum, distributed.Average, distributed.Min, distributed.Max,
	distributed.Product, distributed.Adasum, distributed.BitOr, distributed.BitAnd,
}

// Collectives returns the names of the collectives that can be measured.
func Collectives() []string { return names(collectives) }

// Types returns the names of the element types.
func Types() []string { return names(elements) }

// Ops returns the names of the reductions.
func Ops() []string { return names(ops) }

func nameOf(x fmt.Stringer) string { return strings.ToLower(x.String()) }

func names[T fmt.Stringer](xs []T) []string {
	all := make([]string, len(xs))
	for i, x := range xs {
		all[i] = nameOf(x)
	}
	return all
}

func find[T fmt.Stringer](what string, xs []T, name string) (found T, err error) {
	all := names(xs)
	i := slices.Index(all, strings.ToLower(name))
	if i < 0 {
		return found, fmt.Errorf("there is no %s %q: choose from %s", what, name, strings.Join(all, ", "))
	}
	return xs[i], nil
}
