package gomlx

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/async"
)

// Trainer is one rank's part of a data-parallel trainer. It serves one goroutine.
//
// The embedded trainer may evaluate on its own, on one rank and an ordinary dataset.
// It trains only through [Trainer.NewLoop] and [Trainer.TrainStep].
type Trainer struct {
	*train.Trainer

	ctx       context.Context // GoMLX's loops and datasets pass none
	m         distributed.ComputationModel
	engine    *async.Engine
	backend   backends.Backend
	optimizer train.OptimizeWithGradients

	known     map[string]bool // the variables that have come from rank 0
	evaluated []string        // those that an evaluation has used before that
	modelled  bool            // the model function has run
	unchecked bool            // its variables existed before that

	plans   []*plan
	ran     *mlctx.Variable // the index of the plan whose graph ran last
	open    *plan           // the plan with gradients that are not yet applied
	pending int             // the number of batches in those gradients
	every   int             // the number of batches in an update
	history *history        // nil before the first step

	reports []int64 // of all ranks, on their next batch
	dealt   bool    // the ranks have agreed on a batch, and not yet stepped
	weight  float64 // this rank's part of that batch's rows
	spent   time.Duration
}

// NewTrainer is [train.NewTrainer] for the ranks of m, all of which call it. The
// optimizer must be a [train.OptimizeWithGradients], as all of GoMLX's are. ctx
// bounds every collective that the trainer makes, for as long as it is used.
//
// It gives every rank the variables of rank 0, with any that rank 0 has from a
// checkpoint. A variable that the model creates later follows before its first use.
// Each rank gets a random stream of its own, derived from rank 0's.
func NewTrainer(ctx context.Context, m distributed.ComputationModel, backend backends.Backend, vars *mlctx.Context,
	model train.ModelFn, loss train.LossFn, optimizer optimizers.Interface, trainMetrics, evalMetrics []metrics.Interface,
) (*Trainer, error) {
	if m == nil || backend == nil || vars == nil || model == nil {
		return nil, invalid("NewTrainer needs a computation model, a backend, a context of variables and a model function")
	}
	inner, ok := optimizer.(train.OptimizeWithGradients)
	if !ok {
		return nil, invalid("the optimizer %T has no UpdateGraphWithGradients, so it cannot take averaged gradients", optimizer)
	}
	t := &Trainer{ctx: ctx, m: m, backend: backend, optimizer: inner, every: 1, reports: make([]int64, reportLen*m.WorldSize())}
	t.Trainer = train.NewTrainer(backend, vars, t.wrap(model), loss, recorder{optimizer, t}, trainMetrics, evalMetrics)
	optimizers.GetGlobalStepVar(vars) // or a progress bar would create it on one rank alone
	var err error
	if t.known, err = broadcastVariables(ctx, m, vars); err != nil {
		return nil, err
	}
	return t, nil
}

// wrap returns a model function that also brings its new variables from rank 0.
func (t *Trainer) wrap(model train.ModelFn) train.ModelFn {
	return func(vars *mlctx.Context, spec any, inputs []*graph.Node) []*graph.Node {
		if !t.modelled {
			t.modelled = true
			for v := range vars.IterVariables() {
				t.unchecked = t.unchecked || v.Trainable
			}
		}
		if t.unchecked { // the model would refuse to create what a checkpoint or rank 0 has supplied
			vars = vars.Checked(false)
		}
		predictions := model(vars, spec, inputs)
		if g := inputs[0].Graph(); vars.IsTraining(g) {
			t.adopt(g)
		} else { // other ranks may not be evaluating, so this is left to Eval or the next step
			t.evaluated = append(t.evaluated, t.strangers(g)...)
		}
		return predictions
	}
}

// NewLoop is [train.NewLoop] with a hook that runs before all others, averages the
// step over the ranks and updates the variables. Every rank runs the loop, on a
// dataset from [Trainer.Shard] or [Trainer.Presharded], and takes the same steps.
func (t *Trainer) NewLoop() *train.Loop {
	loop := train.NewLoop(t.Trainer)
	loop.LoopStep *= t.every
	loop.OnStart("kolo", math.MinInt, func(_ *train.Loop, ds train.Dataset) error {
		_, err := t.own(ds)
		return err
	})
	loop.OnStep("kolo", math.MinInt, func(_ *train.Loop, results []*tensors.Tensor) error { return t.finish(results) })
	return loop
}

// TrainStep takes one step on all ranks, each with its own rows, and returns the
// averaged metrics. If the step fails on this rank, it aborts the computation model.
func (t *Trainer) TrainStep(spec any, inputs, labels []*tensors.Tensor) ([]*tensors.Tensor, error) {
	if !t.dealt {
		b := batch{spec, inputs, labels}
		rows, err := b.rows()
		if err = t.agree(report{rows: rows, err: err}); err != nil {
			return nil, err
		}
	}
	results, err := t.Trainer.TrainStep(spec, inputs, labels)
	if err == nil {
		err = t.finish(results)
	}
	if err != nil {
		t.dealt = false
		t.m.Abort(err)
		return nil, err
	}
	return results, nil
}

// AccumulateGradients updates the variables once in n steps, by the mean of those
// steps' gradients, which cross the network once. Call it before [Trainer.NewLoop].
func (t *Trainer) AccumulateGradients(n int) error {
	switch {
	case n < 1:
		return invalid("cannot accumulate gradients over %d steps", n)
	case t.pending > 0:
		return invalid("AccumulateGradients was called %d steps into an update of %d", t.pending, t.every)
	}
	t.every = n
	return nil
}

// WithMaxExecutors is the embedded trainer's, and returns t.
func (t *Trainer) WithMaxExecutors(n int) *Trainer {
	t.Trainer.WithMaxExecutors(n)
	return t
}

// NumAccumulatingSteps returns the number of steps in an update.
func (t *Trainer) NumAccumulatingSteps() int { return t.every }

// ResetComputationGraphs has all graphs built anew, the optimizer's too. All ranks call it.
func (t *Trainer) ResetComputationGraphs() {
	t.Trainer.ResetComputationGraphs()
	for _, p := range t.plans {
		if p.update != nil {
			p.update.Finalize()
			p.update = nil
		}
	}
}

// UseEngine sends the gradients through an engine over the same ranks, so that they
// show on its timeline. All ranks call it. With nil, the default, they go directly,
// which is faster.
func (t *Trainer) UseEngine(e *async.Engine) { t.engine = e }

// CommunicationTime returns how long this rank has spent agreeing on batches and
// averaging steps. That includes copying the gradients, and waiting for slower ranks.
func (t *Trainer) CommunicationTime() time.Duration { return t.spent }

func (t *Trainer) clock(start time.Time) { t.spent += time.Since(start) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("gomlx: %w: %s", distributed.ErrInvalid, fmt.Sprintf(format, args...))
}

// shareError returns an error on all ranks if any has one: its own, or else the lowest rank's.
func shareError(ctx context.Context, m distributed.ComputationModel, own error) error {
	var text string
	if own != nil {
		text = fmt.Sprintf("rank %d: %v", m.Rank(), own)
	}
	texts, err := distributed.AllGatherString(ctx, m, text, distributed.Tag("gomlx: errors"))
	if own != nil || err != nil {
		return errors.Join(own, err)
	}
	for _, text := range texts {
		if text != "" {
			return errors.New(text)
		}
	}
	return nil
}
