// Package gomlx makes a GoMLX trainer data-parallel. Every rank runs the same program:
//
//	m, err := distributed.Init(ctx)
//	saver, err := gomlx.Checkpoints(ctx, m, vars, checkpoints.Build(vars).Dir(dir))
//	trainer, err := gomlx.NewTrainer(ctx, m, backend, vars, model, loss, optimizer, nil, evalMetrics)
//	_, err = trainer.NewLoop().RunEpochs(trainer.Shard(data), epochs)
//	results, err := trainer.Eval(trainer.Shard(testData))
//
// Ranks start from rank 0's variables. A step averages their gradients, weighted by
// their rows, so for a loss that is a mean over rows the result is that of one
// trainer with the whole batch. Training metrics, and float variables that the model
// itself writes, such as batch normalization's averages, are averaged likewise.
// float16 and bfloat16 are summed in float32, and rounded once.
package gomlx
