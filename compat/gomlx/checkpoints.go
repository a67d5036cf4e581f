package gomlx

import (
	"context"
	"fmt"
	"reflect"

	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/context/checkpoints"

	"github.com/kolo-go/kolo/distributed"
)

// Checkpoints takes the place of config.Done, for a config that was built on vars. All
// ranks call it, before [NewTrainer]. Rank 0 alone reads the latest checkpoint, if
// there is one, and all ranks get its variables, optimizer state and hyperparameters.
//
// The handler is nil on the other ranks, where its Save and OnStepFn do nothing and
// its methods other than Dir must not be called.
func Checkpoints(ctx context.Context, m distributed.ComputationModel, vars *mlctx.Context, config *checkpoints.Config) (*checkpoints.Handler, error) {
	if m == nil || vars == nil || config == nil {
		return nil, invalid("Checkpoints needs a computation model, a context of variables and a config")
	}
	var (
		saver  *checkpoints.Handler
		loaded []parameter
		err    error
	)
	if m.Rank() == 0 {
		saver, loaded, err = load(vars, config)
	}
	if err = shareError(ctx, m, err); err != nil {
		return nil, fmt.Errorf("gomlx: opening the checkpoints: %w", err)
	}
	if loaded, err = distributed.BroadcastObject(ctx, m, loaded, 0, distributed.Tag("gomlx: hyperparameters")); err != nil {
		return nil, err
	}
	for _, p := range loaded {
		vars.InAbsPath(p.Scope).SetParam(p.Key, p.Value)
	}
	if _, err := broadcastVariables(ctx, m, vars); err != nil {
		return nil, err
	}
	return saver, nil
}

type parameter struct {
	Scope, Key string
	Value      any
}

// load opens the checkpoints, and returns the hyperparameters that this has changed.
func load(vars *mlctx.Context, config *checkpoints.Config) (*checkpoints.Handler, []parameter, error) {
	before := make(map[[2]string]any)
	vars.EnumerateParams(func(scope, key string, value any) { before[[2]string{scope, key}] = value })
	saver, err := config.Done()
	if err != nil {
		return nil, nil, fmt.Errorf("%w; if the newest checkpoint is damaged, move its two files away to load the one before", err)
	}
	if vars.Loader() != mlctx.Loader(saver) {
		return nil, nil, invalid("the config was built on another context of variables")
	}
	var changed []parameter
	vars.EnumerateParams(func(scope, key string, value any) {
		if !reflect.DeepEqual(value, before[[2]string{scope, key}]) {
			changed = append(changed, parameter{scope, key, value})
		}
	})
	return saver, changed, nil
}
