package gomlx

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train"

	"github.com/kolo-go/kolo/distributed"
)

// Eval evaluates a dataset from [Trainer.Shard] or [Trainer.Presharded] on all ranks,
// and returns on each the mean of their metrics, weighted by their rows. That is exact
// for a metric that is a mean over rows, and not for others, such as a median. Metrics
// must be floats. If a step fails on this rank, Eval aborts the computation model.
//
// If the pass creates variables, as it does before any training, ranks take rank 0's and make it again.
func (t *Trainer) Eval(ds train.Dataset) ([]*tensors.Tensor, error) {
	f, err := t.own(ds)
	if err != nil {
		return nil, err
	}
	pass := &evalPass{feed: f}
	results, err := t.Trainer.Eval(pass)
	switch {
	case pass.end == nil:
		t.m.Abort(err)
		return nil, err
	case !errors.Is(pass.end, io.EOF):
		return nil, pass.end
	}

	// A rank without rows has no results, and learns their shapes from one that has.
	own := evalSummary{Rows: pass.rows, Strangers: slices.ContainsFunc(t.evaluated, t.unknown)}
	for _, result := range results {
		own.Results = append(own.Results, entry{DType: int32(result.DType()), Dimensions: result.Shape().Dimensions})
	}
	all, err := distributed.AllGatherObject(t.ctx, t.m, own, distributed.Tag("gomlx: evaluation"))
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(all, func(s evalSummary) bool { return s.Strangers }) {
		if err := t.shareVariables(t.evaluated); err != nil {
			return nil, fmt.Errorf("gomlx: sharing the variables of a first evaluation, in which rank 0 needs rows: %w", err)
		}
		return t.Eval(ds)
	}
	total := 0
	for _, s := range all {
		total += s.Rows
	}
	if total == 0 {
		return nil, invalid("the dataset %q has no batch on any rank", f.Name())
	}
	for i, e := range all[slices.IndexFunc(all, func(s evalSummary) bool { return s.Rows > 0 })].Results {
		shape := shapes.Make(dtypes.DType(e.DType), e.Dimensions...)
		if !shape.DType.IsFloat() {
			return nil, invalid("evaluation metric %d is %s, and only floats are averaged", i, shape)
		}
		if pass.rows == 0 {
			results = append(results, tensors.FromShape(shape))
		}
	}
	return results, t.mean(results, float64(pass.rows)/float64(total))
}

type evalSummary struct {
	Rows      int
	Strangers bool // it used variables that are its own
	Results   []entry
}

// mean replaces each of results by its weighted sum over the ranks.
func (t *Trainer) mean(results []*tensors.Tensor, weight float64) error {
	f := newFused(t.m, results)
	for _, result := range results {
		f.put(result, weight, false)
	}
	if err := errors.Join(f.err, f.sum(t, "metrics", f.at, distributed.Tag("gomlx: metrics"))); err != nil {
		return err
	}
	f.rewind()
	for _, result := range results {
		f.take(result)
	}
	return f.err
}

// evalPass is a feed that sits out the steps in which this rank has no rows.
type evalPass struct {
	*feed
	rows int
	end  error // which all ranks have had
}

func (p *evalPass) Yield() (spec any, inputs, labels []*tensors.Tensor, err error) {
	for {
		b, r := p.read()
		p.end = p.t.agree(r)
		p.t.dealt = false
		if p.rows += r.rows; p.end != nil || r.rows > 0 {
			return b.spec, b.inputs, b.labels, p.end
		}
	}
}
