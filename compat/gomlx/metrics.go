package gomlx

import (
	"reflect"
	"slices"
	"strings"

	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
)

// history is what the training metrics keep from step to step. Ranks' shares of a batch
// change between steps, so averaging the metrics' results alone would weigh the past wrongly.
type history struct {
	averaged []*mlctx.Variable // made the same on all ranks after each step, as a moving average needs
	tallies  []*tally
}

// tally is a mean over all rows so far. Each rank sums its own, and a step reports the ratio of the ranks' sums.
type tally struct {
	result int                // its place among a step's results
	own    [2]*mlctx.Variable // the total and the weight
	before [2]float64         // their values before a batch that only fills in
	all    [2]*tensors.Tensor // their sums over the ranks
}

// findHistory follows the first step, which creates the variables.
func findHistory(vars *mlctx.Context, all []metrics.Interface) *history {
	h := new(history)
	for i, metric := range all {
		var state []*mlctx.Variable
		for v := range vars.IterVariables() {
			if strings.HasSuffix(v.Scope(), "/"+metrics.Scope+"/"+metric.ScopeName()) && !replicated(v) {
				state = append(state, v)
			}
		}
		slices.SortFunc(state, byName)
		if !weighsRows(metric) || len(state) != 2 {
			h.averaged = append(h.averaged, state...)
			continue
		}
		shape := state[0].Shape()
		h.tallies = append(h.tallies, &tally{result: i, own: [2]*mlctx.Variable(state), all: [2]*tensors.Tensor{tensors.FromShape(shape), tensors.FromShape(shape)}})
	}
	return h
}

// weighsRows reports whether a metric is a mean in which a batch counts by its rows. GoMLX has no method that says so.
func weighsRows(metric metrics.Interface) bool {
	mean, ok := metric.(*metrics.MeanMetric)
	return ok && reflect.ValueOf(mean).Elem().FieldByName("dynamicBatch").Bool()
}

// mark comes before a batch that only fills in. Before the first step h is nil, and there is nothing to keep.
func (h *history) mark() {
	if h == nil {
		return
	}
	for _, t := range h.tallies {
		t.before = [2]float64{scalar(t.own[0].MustValue()), scalar(t.own[1].MustValue())}
	}
}

// tensors returns one for each that put stores.
func (h *history) tensors() (all []*tensors.Tensor) {
	for _, v := range h.averaged {
		all = append(all, v.MustValue())
	}
	for _, t := range h.tallies {
		all = append(all, t.all[:]...)
	}
	return all
}

func (h *history) put(f *fused, weight float64) {
	for _, v := range h.averaged {
		f.put(v.MustValue(), weight, false)
	}
	for _, t := range h.tallies {
		for i, v := range t.own {
			if weight == 0 {
				setScalar(v.MustValue(), t.before[i])
			}
			f.put(v.MustValue(), 1, false)
		}
	}
}

// take also corrects the results of the tallies.
func (h *history) take(f *fused, results []*tensors.Tensor) {
	for _, t := range h.tensors() {
		f.take(t)
	}
	for _, t := range h.tallies {
		setScalar(results[t.result], scalar(t.all[0])/scalar(t.all[1]))
	}
}

func scalar(t *tensors.Tensor) float64 { return shapes.ConvertTo[float64](t.Value()) }

// setScalar is for float32 and float64, to which a metric widens shorter floats.
func setScalar(t *tensors.Tensor, x float64) {
	t.MustMutableFlatData(func(flat any) {
		switch xs := flat.(type) {
		case []float32:
			xs[0] = float32(x)
		case []float64:
			xs[0] = x
		}
	})
}
