package nccl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
	"github.com/kolo-go/kolo/internal/version"
)

// open starts the host's backend, and picks a GPU for each rank over that.
func open(ctx context.Context, cfg backend.Config) (driver.Conn, error) {
	// A rank without a GPU still meets the others, so that they need not wait to hear of it.
	ref, problem := within(ctx, "loading the CUDA driver and NCCL", func() (deviceRef, error) { return load(cfg) })
	hostName, hostCfg := "tcp", cfg
	if cfg.Job.MPI && backend.Lookup("mpi") != nil {
		hostName = "mpi"
	}
	hostCfg.Check = true                         // device work always follows a meeting on the host
	if cfg.Logger.Enabled(ctx, slog.LevelInfo) { // drop the host's own line about its start
		hostCfg.Logger = slog.New(backend.LogFilter{Handler: cfg.Logger.Handler(), Level: slog.LevelWarn})
	}
	host, err := asHost(backend.Lookup(hostName)(ctx, hostCfg))
	if err != nil {
		return nil, errors.Join(problem, fmt.Errorf("meeting over %s: %w", hostName, err))
	}
	c := (&world{startTimeout: cfg.StartTimeout}).newConn(host)
	own, err := c.choose(ctx, cfg, &ref, problem)
	if err == nil {
		err = c.start(ctx, ref)
	}
	if err != nil {
		c.discard(fmt.Errorf("it could not start: %w", err))
		return nil, err
	}
	cfg.Logger.Info("kolo: started", "version", version.String(), "backend", "nccl", "nccl", ref.nccl.Version().String(),
		"device", c.world.gpu.Device().String(), "gpu", own.UUID, "transport", hostName, "rank", c.Rank(), "world", c.Topology().Size())
	return c, nil
}

// within gives up on f, which may be stuck in a library, when ctx ends.
func within[T any](ctx context.Context, what string, f func() (T, error)) (none T, _ error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = f()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, fmt.Errorf("%s did not finish: %w", what, ctx.Err())
	}
}

// load reports both libraries if both are missing.
func load(cfg backend.Config) (p deviceRef, _ error) {
	var errCUDA, errNCCL error
	p.cuda, errCUDA = cuda.Open(cfg.CUDALibrary)
	p.nccl, errNCCL = libnccl.Open(cfg.NCCLLibrary)
	if errCUDA != nil && errNCCL != nil {
		return p, fmt.Errorf("%w; and %w", errCUDA, errNCCL)
	}
	return p, errors.Join(errCUDA, errNCCL)
}

// peerInfo is what a rank tells the others before NCCL starts.
type peerInfo struct {
	UUID, Bus string
	Process   string
	Share     bool
	Check     bool
	Problem   string // why it has no GPU
}

// choose picks this rank's GPU, and fails on all ranks unless every one has a GPU that it may use.
func (c *conn) choose(ctx context.Context, cfg backend.Config, ref *deviceRef, problem error) (peerInfo, error) {
	own := peerInfo{Process: process, Share: cfg.SharedGPU, Check: cfg.Check}
	if problem == nil {
		var found cuda.GPU
		found, problem = ref.pick(cfg.VisibleDevices, c.Topology().LocalRank(c.Rank()))
		own.UUID, own.Bus = found.UUID, found.Bus
	}
	if problem != nil {
		own.Problem = problem.Error()
	}
	peers, err := backend.GatherValues(ctx, c, c.Topology().Size(), own)
	if problem != nil {
		return own, problem
	} else if err != nil {
		return own, err
	}
	shared, err := checkPeers(peers, c.Topology())
	if err == nil && own.Share {
		err = allowSharing(ref.nccl.Version(), shared)
	}
	return own, err
}

// pick sets r's index to that of a local rank's GPU, and describes that.
func (r *deviceRef) pick(list string, localRank int) (cuda.GPU, error) {
	count, err := r.cuda.Count()
	if err == nil {
		r.index, err = cuda.Pick(count, list, localRank)
	}
	if err != nil {
		return cuda.GPU{}, err
	}
	return r.cuda.GPU(r.index)
}

// start opens the GPU, and returns once all ranks have.
func (c *conn) start(ctx context.Context, p deviceRef) (err error) {
	if c.world.gpu, err = within(ctx, "opening the GPU", func() (*gpu, error) { return gpuAt(p) }); err != nil {
		return err
	}
	c.root = true
	c.world.gpu.attach()
	if err := c.Check(ctx, 0); err != nil {
		return err
	}
	return c.complete(ctx, c.hostConn, groups.Range(0, c.Topology().Size()))
}
