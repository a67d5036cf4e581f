package hvd

import (
	"context"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/elastic"
	"github.com/kolo-go/kolo/distributed/optim"
)

// IsInitialized is [Instance.IsInitialized] on the default instance.
func IsInitialized() bool { return Default().IsInitialized() }

// Model is [Instance.Model] on the default instance.
func Model() distributed.ComputationModel { return Default().Model() }

// Rank is [Instance.Rank] on the default instance.
func Rank() int { return Default().Rank() }

// Size is [Instance.Size] on the default instance.
func Size() int { return Default().Size() }

// LocalRank is [Instance.LocalRank] on the default instance.
func LocalRank() int { return Default().LocalRank() }

// LocalSize is [Instance.LocalSize] on the default instance.
func LocalSize() int { return Default().LocalSize() }

// CrossRank is [Instance.CrossRank] on the default instance.
func CrossRank() int { return Default().CrossRank() }

// CrossSize is [Instance.CrossSize] on the default instance.
func CrossSize() int { return Default().CrossSize() }

// IsHomogeneous is [Instance.IsHomogeneous] on the default instance.
func IsHomogeneous() bool { return Default().IsHomogeneous() }

// MPIEnabled is [Instance.MPIEnabled] on the default instance.
func MPIEnabled() bool { return Default().MPIEnabled() }

// GlooEnabled is [Instance.GlooEnabled] on the default instance.
func GlooEnabled() bool { return Default().GlooEnabled() }

// MPIThreadsSupported is [Instance.MPIThreadsSupported] on the default instance.
func MPIThreadsSupported() (bool, error) { return Default().MPIThreadsSupported() }

// AddProcessSet is [Instance.AddProcessSet] on the default instance.
func AddProcessSet(ctx context.Context, set *ProcessSet) (*ProcessSet, error) {
	return Default().AddProcessSet(ctx, set)
}

// RemoveProcessSet is [Instance.RemoveProcessSet] on the default instance.
func RemoveProcessSet(ctx context.Context, set *ProcessSet) (bool, error) {
	return Default().RemoveProcessSet(ctx, set)
}

// Allreduce is [Instance.Allreduce] on the default instance.
func Allreduce(ctx context.Context, t Tensor, opts ...Option) (Tensor, error) {
	return Default().Allreduce(ctx, t, opts...)
}

// AllreduceAsync is [Instance.AllreduceAsync] on the default instance.
func AllreduceAsync(t Tensor, opts ...Option) *Handle[Tensor] {
	return Default().AllreduceAsync(t, opts...)
}

// AllreduceInPlace is [Instance.AllreduceInPlace] on the default instance.
func AllreduceInPlace(ctx context.Context, t Tensor, opts ...Option) (Tensor, error) {
	return Default().AllreduceInPlace(ctx, t, opts...)
}

// AllreduceAsyncInPlace is [Instance.AllreduceAsyncInPlace] on the default instance.
func AllreduceAsyncInPlace(t Tensor, opts ...Option) *Handle[Tensor] {
	return Default().AllreduceAsyncInPlace(t, opts...)
}

// GroupedAllreduce is [Instance.GroupedAllreduce] on the default instance.
func GroupedAllreduce(ctx context.Context, ts []Tensor, opts ...Option) ([]Tensor, error) {
	return Default().GroupedAllreduce(ctx, ts, opts...)
}

// GroupedAllreduceAsync is [Instance.GroupedAllreduceAsync] on the default instance.
func GroupedAllreduceAsync(ts []Tensor, opts ...Option) *Handle[[]Tensor] {
	return Default().GroupedAllreduceAsync(ts, opts...)
}

// GroupedAllreduceInPlace is [Instance.GroupedAllreduceInPlace] on the default instance.
func GroupedAllreduceInPlace(ctx context.Context, ts []Tensor, opts ...Option) ([]Tensor, error) {
	return Default().GroupedAllreduceInPlace(ctx, ts, opts...)
}

// GroupedAllreduceAsyncInPlace is [Instance.GroupedAllreduceAsyncInPlace] on the default instance.
func GroupedAllreduceAsyncInPlace(ts []Tensor, opts ...Option) *Handle[[]Tensor] {
	return Default().GroupedAllreduceAsyncInPlace(ts, opts...)
}

// Reducescatter is [Instance.Reducescatter] on the default instance.
func Reducescatter(ctx context.Context, t Tensor, opts ...Option) (Tensor, error) {
	return Default().Reducescatter(ctx, t, opts...)
}

// ReducescatterAsync is [Instance.ReducescatterAsync] on the default instance.
func ReducescatterAsync(t Tensor, opts ...Option) *Handle[Tensor] {
	return Default().ReducescatterAsync(t, opts...)
}

// GroupedReducescatter is [Instance.GroupedReducescatter] on the default instance.
func GroupedReducescatter(ctx context.Context, ts []Tensor, opts ...Option) ([]Tensor, error) {
	return Default().GroupedReducescatter(ctx, ts, opts...)
}

// GroupedReducescatterAsync is [Instance.GroupedReducescatterAsync] on the default instance.
func GroupedReducescatterAsync(ts []Tensor, opts ...Option) *Handle[[]Tensor] {
	return Default().GroupedReducescatterAsync(ts, opts...)
}

// SparseAllreduceAsync is [Instance.SparseAllreduceAsync] on the default instance.
func SparseAllreduceAsync(t SparseTensor, opts ...Option) *Handle[SparseTensor] {
	return Default().SparseAllreduceAsync(t, opts...)
}

// Allgather is [Instance.Allgather] on the default instance.
func Allgather(ctx context.Context, t Tensor, opts ...Option) (Tensor, error) {
	return Default().Allgather(ctx, t, opts...)
}

// AllgatherAsync is [Instance.AllgatherAsync] on the default instance.
func AllgatherAsync(t Tensor, opts ...Option) *Handle[Tensor] {
	return Default().AllgatherAsync(t, opts...)
}

// GroupedAllgather is [Instance.GroupedAllgather] on the default instance.
func GroupedAllgather(ctx context.Context, ts []Tensor, opts ...Option) ([]Tensor, error) {
	return Default().GroupedAllgather(ctx, ts, opts...)
}

// GroupedAllgatherAsync is [Instance.GroupedAllgatherAsync] on the default instance.
func GroupedAllgatherAsync(ts []Tensor, opts ...Option) *Handle[[]Tensor] {
	return Default().GroupedAllgatherAsync(ts, opts...)
}

// Broadcast is [Instance.Broadcast] on the default instance.
func Broadcast(ctx context.Context, t Tensor, rootRank int, opts ...Option) (Tensor, error) {
	return Default().Broadcast(ctx, t, rootRank, opts...)
}

// BroadcastAsync is [Instance.BroadcastAsync] on the default instance.
func BroadcastAsync(t Tensor, rootRank int, opts ...Option) *Handle[Tensor] {
	return Default().BroadcastAsync(t, rootRank, opts...)
}

// BroadcastInPlace is [Instance.BroadcastInPlace] on the default instance.
func BroadcastInPlace(ctx context.Context, t Tensor, rootRank int, opts ...Option) (Tensor, error) {
	return Default().BroadcastInPlace(ctx, t, rootRank, opts...)
}

// BroadcastAsyncInPlace is [Instance.BroadcastAsyncInPlace] on the default instance.
func BroadcastAsyncInPlace(t Tensor, rootRank int, opts ...Option) *Handle[Tensor] {
	return Default().BroadcastAsyncInPlace(t, rootRank, opts...)
}

// Alltoall is [Instance.Alltoall] on the default instance.
func Alltoall(ctx context.Context, t Tensor, splits []int, opts ...Option) (_ Tensor, receivedSplits []int, _ error) {
	return Default().Alltoall(ctx, t, splits, opts...)
}

// AlltoallAsync is [Instance.AlltoallAsync] on the default instance.
func AlltoallAsync(t Tensor, splits []int, opts ...Option) *Handle[Parts] {
	return Default().AlltoallAsync(t, splits, opts...)
}

// Barrier is [Instance.Barrier] on the default instance.
func Barrier(ctx context.Context, opts ...Option) error { return Default().Barrier(ctx, opts...) }

// Join is [Instance.Join] on the default instance.
func Join(ctx context.Context) (last int, _ error) { return Default().Join(ctx) }

// DistributedOptimizer is [Instance.DistributedOptimizer] on the default instance.
func DistributedOptimizer(optimizer optim.Optimizer, opts ...Option) (*optim.Distributed, error) {
	return Default().DistributedOptimizer(optimizer, opts...)
}

// BroadcastParameters is [Instance.BroadcastParameters] on the default instance.
func BroadcastParameters(ctx context.Context, params []Param, rootRank int, opts ...Option) error {
	return Default().BroadcastParameters(ctx, params, rootRank, opts...)
}

// BroadcastOptimizerState is [Instance.BroadcastOptimizerState] on the default instance.
func BroadcastOptimizerState(ctx context.Context, optimizer optim.Stateful, rootRank int, opts ...Option) error {
	return Default().BroadcastOptimizerState(ctx, optimizer, rootRank, opts...)
}

// SyncBatchNorm is [Instance.SyncBatchNorm] on the default instance.
func SyncBatchNorm(numFeatures int, opts ...Option) (*BatchNorm, error) {
	return Default().SyncBatchNorm(numFeatures, opts...)
}

// StartTimeline is [Instance.StartTimeline] on the default instance.
func StartTimeline(file string, markCycles bool) error {
	return Default().StartTimeline(file, markCycles)
}

// StopTimeline is [Instance.StopTimeline] on the default instance.
func StopTimeline() error { return Default().StopTimeline() }

// BroadcastObject is [BroadcastObjectOn] the default instance.
func BroadcastObject[T any](ctx context.Context, object T, rootRank int, opts ...Option) (T, error) {
	return BroadcastObjectOn(ctx, Default(), object, rootRank, opts...)
}

// AllgatherObject is [AllgatherObjectOn] the default instance.
func AllgatherObject[T any](ctx context.Context, object T, opts ...Option) ([]T, error) {
	return AllgatherObjectOn(ctx, Default(), object, opts...)
}

// ObjectState is [Instance.ObjectState] on the default instance.
func ObjectState(fields ...elastic.Field) (*State, error) { return Default().ObjectState(fields...) }

// TorchState is [Instance.TorchState] on the default instance.
func TorchState(model []Param, optimizer optim.Stateful, fields ...elastic.Field) (*State, error) {
	return Default().TorchState(model, optimizer, fields...)
}

// ElasticRun is [Instance.ElasticRun] on the default instance.
func ElasticRun(ctx context.Context, state *State, f func(ctx context.Context) error) error {
	return Default().ElasticRun(ctx, state, f)
}

// ElasticSampler is [Instance.ElasticSampler] on the default instance.
func ElasticSampler(length int, shuffle bool, seed int64) (*Sampler, error) {
	return Default().ElasticSampler(length, shuffle, seed)
}
