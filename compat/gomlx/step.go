package gomlx

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/context/checkpoints"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/kolo-go/kolo/distributed"
)

// A step has three parts: the stock trainer's graph, which stores the gradients;
// their average over the ranks; and a second graph, in which the optimizer applies that.

// plan is what follows a training graph. Graphs that touch the same variables share one.
// Its lists are sorted by name, because ranks may have created variables in different orders.
type plan struct {
	tag       string // a digest of the lists, for ranks to compare
	lossType  dtypes.DType
	trained   []*mlctx.Variable
	gradients []*mlctx.Variable               // one for each of trained
	written   []*mlctx.Variable               // floats that the model itself changes
	after     map[string]train.ContextGraphFn // by scope: what the model wants done after an update

	fused  *fused
	means  []*tensors.Tensor // the averaged gradients
	update *mlctx.Exec
}

// recorder is the stock trainer's optimizer. It only stores the gradients.
type recorder struct {
	optimizers.Interface
	t *Trainer
}

func (r recorder) UpdateGraph(vars *mlctx.Context, g *graph.Graph, loss *graph.Node) {
	t := r.t
	if !t.dealt {
		panic(invalid("the embedded trainer cannot train alone: use the NewLoop or TrainStep of gomlx.Trainer"))
	}
	p := &plan{lossType: loss.DType(), after: takeAfterUpdate(vars, g)}
	for v := range vars.IterVariables() {
		if v.Trainable && v.InUseByGraph(g) {
			if !v.Shape().DType.IsFloat() {
				panic(invalid("the trainable variable %s is %s, and only real floats are averaged", v.ScopeAndName(), v.Shape()))
			}
			p.trained = append(p.trained, v)
		}
		if v.ChangedInGraph(g) && v.Shape().DType.IsFloat() && replicated(v) {
			p.written = append(p.written, v)
		}
	}
	if len(p.trained) == 0 {
		panic(invalid("the model has no trainable variable"))
	}
	slices.SortFunc(p.trained, byName)
	slices.SortFunc(p.written, byName)

	values := make([]*graph.Node, len(p.trained))
	for i, v := range p.trained {
		values[i] = v.ValueGraph(g)
	}
	for i, gradient := range graph.Gradient(loss, values...) {
		v := p.trained[i]
		stored := scratch(vars, strings.TrimSuffix("/gradients"+v.Scope(), "/"), v.Name(), v.Shape())
		stored.SetValueGraph(gradient)
		p.gradients = append(p.gradients, stored)
	}

	digest := fnv.New64a()
	for _, v := range slices.Concat(p.gradients, p.written) {
		fmt.Fprintln(digest, v.ScopeAndName(), v.Shape())
	}
	p.tag = fmt.Sprintf("gomlx: step of variables %x", digest.Sum64())
	index := slices.IndexFunc(t.plans, func(q *plan) bool { return q.tag == p.tag && slices.Equal(q.trained, p.trained) })
	if index < 0 {
		index, t.plans = len(t.plans), append(t.plans, p)
	}
	t.ran = scratch(vars, "", "plan", shapes.Make(dtypes.Int32))
	t.ran.SetValueGraph(graph.Const(g, int32(index)))
}

func byName(a, b *mlctx.Variable) int { return strings.Compare(a.ScopeAndName(), b.ScopeAndName()) }

// scratch returns a variable that carries a value out of a graph, and stays out of checkpoints.
func scratch(vars *mlctx.Context, scope, name string, shape shapes.Shape) *mlctx.Variable {
	v := vars.InAbsPath(scratchScope+scope).Checked(false).VariableWithValue(name, tensors.FromShape(shape))
	if saver, ok := vars.Loader().(*checkpoints.Handler); ok {
		saver.ExcludeVarsFromSaving(v)
	}
	return v.SetTrainable(false)
}

// takeAfterUpdate removes from g the functions of train.AddPerStepUpdateGraphFn, which
// would otherwise run before the update.
func takeAfterUpdate(vars *mlctx.Context, g *graph.Graph) map[string]train.ContextGraphFn {
	after := make(map[string]train.ContextGraphFn)
	vars.EnumerateGraphParams(g, func(scope, key string, value any) {
		if fn, ok := value.(train.ContextGraphFn); ok && key == train.TrainerPerStepUpdateGraphFnParamKey {
			after[scope] = fn
		}
	})
	for scope := range after {
		vars.InAbsPath(scope).SetGraphParam(g, train.TrainerPerStepUpdateGraphFnParamKey, nil)
	}
	return after
}

// finish completes the step whose graph has just run, and averages its results in place.
func (t *Trainer) finish(results []*tensors.Tensor) error {
	t.dealt = false
	p := t.plans[tensors.ToScalar[int32](t.ran.MustValue())]
	if t.pending > 0 && p != t.open {
		return invalid("the steps of one accumulated update train different variables")
	}
	last := t.pending+1 == t.every
	if err := t.average(p, results, last); err != nil {
		return err
	}
	if !last {
		t.open, t.pending = p, t.pending+1
		return nil
	}
	t.pending = 0
	if p.update == nil {
		var err error
		if p.update, err = mlctx.NewExec(t.backend, t.Context().Checked(false), t.updateGraph(p)); err != nil {
			return err
		}
	}
	_, err := p.update.Exec(p.means)
	return err
}

// average reduces the results, their history and the written variables, and with them, on an
// update's last step, the gradients.
func (t *Trainer) average(p *plan, results []*tensors.Tensor, last bool) error {
	defer t.clock(time.Now())
	if t.history == nil {
		t.history = findHistory(t.Context(), t.TrainMetrics())
	}
	if p.fused == nil {
		all := slices.Concat(results, t.history.tensors())
		for _, v := range p.written {
			all = append(all, v.MustValue())
		}
		for _, v := range p.trained {
			p.means = append(p.means, tensors.FromShape(v.Shape()))
		}
		p.fused = newFused(t.m, append(all, p.means...))
	}
	f := p.fused
	f.rewind()
	for _, result := range results {
		f.put(result, t.weight, false)
	}
	t.history.put(f, t.weight)
	for _, v := range p.written {
		f.put(v.MustValue(), t.weight, false)
	}
	end := f.at
	for _, v := range p.gradients {
		f.put(v.MustValue(), t.weight/float64(t.every), t.pending > 0)
	}
	if last {
		end = f.at
	}
	if f.err != nil {
		return f.err
	}
	if err := f.sum(t, "gradients", end, distributed.Tag(p.tag)); err != nil {
		return fmt.Errorf("gomlx: averaging a step, in which all ranks must train the same variables: %w", err)
	}

	f.rewind()
	for _, result := range results {
		f.take(result)
	}
	t.history.take(f, results)
	for _, v := range p.written {
		f.take(v.MustValue())
	}
	if last {
		for _, mean := range p.means {
			f.take(mean)
		}
	}
	return f.err
}

// updateGraph returns the builder of the graph that applies p's averaged gradients.
func (t *Trainer) updateGraph(p *plan) func(*mlctx.Context, []*graph.Node) {
	return func(vars *mlctx.Context, means []*graph.Node) {
		g := means[0].Graph()
		vars.SetTraining(g, true)
		// An optimizer pairs gradients with the variables that the graph uses, in the context's order.
		var ordered []*graph.Node
		for v := range vars.IterVariables() {
			if i, ok := slices.BinarySearchFunc(p.trained, v, byName); ok {
				v.ValueGraph(g)
				ordered = append(ordered, means[i])
			}
		}
		t.optimizer.UpdateGraphWithGradients(vars, ordered, p.lossType)
		for scope, fn := range p.after {
			train.AddPerStepUpdateGraphFn(vars.InAbsPath(scope), g, fn)
		}
		train.ExecPerStepUpdateGraphFn(vars, g)
		t.adopt(g)
	}
}
