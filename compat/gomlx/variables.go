package gomlx

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/context/checkpoints"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"

	"github.com/kolo-go/kolo/distributed"
)

const scratchScope = "/#kolo"

// replicated reports whether all ranks should hold v. A metric's variables are its
// rank's own, in a scope with a random name.
func replicated(v *mlctx.Variable) bool {
	scope := v.Scope()
	metric := strings.Contains(scope, "/"+metrics.Scope+"/") && strings.Contains(scope, "_uuid_")
	return !metric && !strings.HasPrefix(scope, scratchScope)
}

// strangers lists the variables that g uses, and that have not come from rank 0.
func (t *Trainer) strangers(g *graph.Graph) (names []string) {
	for v := range t.Context().IterVariables() {
		if v.InUseByGraph(g) && replicated(v) && t.unknown(v.ScopeAndName()) {
			names = append(names, v.ScopeAndName())
		}
	}
	return names
}

// adopt gives the variables that g is the first to train with their values from rank 0. Ranks
// build graphs at different steps, as their batches' shapes differ, but meet new
// variables at the same step. It panics, as GoMLX's graph builders do.
func (t *Trainer) adopt(g *graph.Graph) {
	if names := t.strangers(g); names != nil {
		if err := t.shareVariables(names); err != nil {
			panic(fmt.Errorf("gomlx: sharing new variables, which all ranks must create in the same step: %w", err))
		}
	}
}

// shareVariables gives all ranks the variables of rank 0, which must include those that this rank needs.
func (t *Trainer) shareVariables(needed []string) error {
	vars := t.Context()
	err := shareError(t.ctx, t.m, vars.InitializeVariables(t.backend, nil))
	if err == nil {
		t.known, err = broadcastVariables(t.ctx, t.m, vars)
	}
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(needed, t.unknown); i >= 0 {
		err = invalid("rank 0's model has no variable %s", needed[i])
	}
	return shareError(t.ctx, t.m, err)
}

func (t *Trainer) unknown(name string) bool { return !t.known[name] }

// entry describes one of rank 0's variables.
type entry struct {
	Scope, Name string
	DType       int32
	Dimensions  []int
	Trainable   bool
}

// broadcastVariables gives all ranks those of rank 0's variables that have values, and returns their names.
func broadcastVariables(ctx context.Context, m distributed.ComputationModel, vars *mlctx.Context) (map[string]bool, error) {
	var entries []entry
	if m.Rank() == 0 {
		entries = list(vars)
	}
	entries, err := distributed.BroadcastObject(ctx, m, entries, 0, distributed.Tag("gomlx: variables"))
	if err != nil {
		return nil, err
	}
	names := make(map[string]bool)
	var refused error
	for _, e := range entries {
		names[mlctx.JoinScope(e.Scope, e.Name)] = true
		v := vars.GetVariableByScopeAndName(e.Scope, e.Name)
		var value *tensors.Tensor
		if m.Rank() == 0 {
			value = v.MustValue()
		} else {
			value = tensors.FromShape(shapes.Make(dtypes.DType(e.DType), e.Dimensions...))
		}
		if err := broadcastTensor(ctx, m, value); err != nil {
			return nil, err
		}
		if m.Rank() == 0 {
			continue
		}
		if e.Name == mlctx.RNGStateVariableName { // or all ranks would drop out the same units
			tensors.MustMutableFlatData(value, func(state []uint64) { state[0] ^= uint64(m.Rank()) * 0x9e3779b97f4a7c15 })
		}
		switch {
		case v == nil:
			vars.InAbsPath(e.Scope).Checked(false).VariableWithValue(e.Name, value).SetTrainable(e.Trainable)
		case v.Shape().Equal(value.Shape()):
			refused = cmp.Or(refused, v.SetValue(value))
		default:
			refused = cmp.Or(refused, invalid("the variable %s is %s, and %s on rank 0", v.ScopeAndName(), v.Shape(), value.Shape()))
		}
	}
	return names, shareError(ctx, m, refused)
}

func list(vars *mlctx.Context) []entry {
	if saver, ok := vars.Loader().(*checkpoints.Handler); ok {
		// A handler holds a variable back until it is asked for.
		for _, name := range slices.Sorted(maps.Keys(saver.LoadedVariables())) {
			vars.GetVariableByScopeAndName(mlctx.VariableScopeAndNameFromParameterName(name))
		}
	}
	var entries []entry
	for v := range vars.IterVariables() {
		if v.Name() == mlctx.RNGStateVariableName {
			v.SetTrainable(false) // GoMLX loads every variable as trainable, and never corrects this one
		}
		if replicated(v) && v.HasValue() {
			entries = append(entries, entry{v.Scope(), v.Name(), int32(v.Shape().DType), v.Shape().Dimensions, v.Trainable})
		}
	}
	return entries
}

func broadcastTensor(ctx context.Context, m distributed.ComputationModel, t *tensors.Tensor) (err error) {
	if t.Size() == 0 {
		return nil
	}
	access := t.MutableBytes
	if m.Rank() == 0 {
		access = t.ConstBytes
	}
	if refused := access(func(data []byte) { err = distributed.Broadcast(ctx, m, data, 0) }); refused != nil {
		return refused
	}
	return err
}
