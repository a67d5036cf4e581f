// Package elastic keeps training alive while workers die, leave and arrive.
//
//	state, err := elastic.NewState(elastic.Slice("weights", w), elastic.Value("step", &step))
//	...
//	err = elastic.Run(ctx, state, func(ctx context.Context, m distributed.ComputationModel) error {
//		for step < steps {
//			// Compute and reduce a gradient on m, and update w.
//			step++
//			if err := state.Commit(ctx, m); err != nil {
//				return err
//			}
//		}
//		return nil
//	})
//
// Each change of membership starts a generation: [Run] joins a new world, puts
// all ranks on the newest commit and calls the function again. That takes an
// elastic job of kolo run, one with respawns, or a kolo coordinator.
// Without those the function runs once. See docs/how-to/elastic.md.
package elastic
