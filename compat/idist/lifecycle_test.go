package idist_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/compat/hvd"
	"github.com/kolo-go/kolo/compat/idist"
	"github.com/kolo-go/kolo/compat/mpiutil"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/spawn"
)

func TestQueriesOnUnevenNodes(t *testing.T) {
	want := []string{
		"hostname=a world_size=5 rank=0 local_rank=0 nproc_per_node=3 nnodes=2 node_rank=0",
		"hostname=b world_size=5 rank=1 local_rank=0 nproc_per_node=2 nnodes=2 node_rank=1",
		"hostname=a world_size=5 rank=2 local_rank=1 nproc_per_node=3 nnodes=2 node_rank=0",
		"hostname=a world_size=5 rank=3 local_rank=2 nproc_per_node=3 nnodes=2 node_rank=0",
		"hostname=b world_size=5 rank=4 local_rank=1 nproc_per_node=2 nnodes=2 node_rank=1",
	}
	onRanks(t, uneven, func(_ context.Context, d *idist.Dist) {
		var log bytes.Buffer
		d.ShowConfig(slog.New(slog.NewTextHandler(&log, nil)))
		assert.Contains(t, log.String(), "backend=inproc device=cpu "+want[d.Model().Rank()])
	})
}

func state() string {
	return fmt.Sprintf("%s %q %d/%d", idist.ModelName(), idist.Backend(), idist.GetRank(), idist.GetWorldSize())
}

const serial = `serial "" 0/1`

func TestInitializeAndFinalize(t *testing.T) {
	ctx := t.Context()
	assert.Subset(t, idist.AvailableBackends(), []string{"gloo", "horovod", "tcp"})
	assert.ErrorIs(t, idist.Initialize(ctx, "xla-tpu"), distributed.ErrUnsupported)
	for backend, name := range map[string]string{"horovod": "horovod-dist", "gloo": "native-dist", "tcp": "horovod-dist"} {
		assert.Equal(t, serial, state())
		assert.Nil(t, idist.CreateFromContext())
		gives(t, []string{"x"})(idist.AllGatherValue(ctx, "x"))

		require.NoError(t, idist.Initialize(ctx, backend))
		m := idist.Model()
		assert.Equal(t, "tcp", m.Backend())
		assert.Equal(t, fmt.Sprintf("%s %q 0/1", name, backend), state())
		assert.ErrorIs(t, idist.Initialize(ctx, backend), idist.ErrInitialized)
		require.NoError(t, idist.CreateFromContext().Finalize())
		require.NoError(t, idist.Barrier(ctx))

		require.NoError(t, errors.Join(idist.Finalize(), idist.Finalize()))
		assert.ErrorIs(t, m.Barrier(ctx), distributed.ErrClosed)
	}
}

func TestAdoptingALiveJob(t *testing.T) {
	ctx, tcp := t.Context(), distributed.WithBackend("tcp")
	for name, start := range map[string]func() (distributed.ComputationModel, func() error){
		"hvd": func() (distributed.ComputationModel, func() error) {
			require.NoError(t, hvd.Init(ctx))
			assert.Equal(t, "horovod", idist.Backend())
			return hvd.Model(), hvd.Shutdown
		},
		"mpiutil": func() (distributed.ComputationModel, func() error) {
			require.NoError(t, mpiutil.Init(ctx, tcp))
			return mpiutil.Model(), mpiutil.Finalize
		},
		"CreateFromBackend": func() (distributed.ComputationModel, func() error) {
			d, err := idist.CreateFromBackend(ctx, "gloo")
			require.NoError(t, err)
			return d.Model(), d.Finalize
		},
		"Adopt": func() (distributed.ComputationModel, func() error) {
			m, err := distributed.Init(ctx, tcp)
			require.NoError(t, errors.Join(err, idist.Adopt(m)))
			assert.ErrorIs(t, idist.Adopt(m), idist.ErrInitialized)
			return m, m.Close
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, stop := start()
			assert.Same(t, m, idist.CreateFromContext().Model())
			assert.Same(t, m, idist.Model())
			first := idist.Default()
			assert.Same(t, first, idist.Default())
			assert.ErrorIs(t, second(idist.CreateFromBackend(ctx, "horovod")), idist.ErrInitialized)
			require.NoError(t, errors.Join(idist.Finalize(), m.Barrier(ctx), idist.Barrier(ctx), stop()))
			assert.Equal(t, serial, state())
		})
	}
}

var report = idist.Register("report", func(ctx context.Context, localRank int, word string) (string, error) {
	err := idist.OneRankFirst(ctx, func() error {
		if word == "panic" {
			panic("no data")
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	all, err := idist.AllGatherValue(ctx, fmt.Sprint(word, localRank))
	return fmt.Sprint(state(), " ", all), err
})

func TestSpawn(t *testing.T) {
	pretend := spawn.WithRankEnv(func(rank int) []string { return []string{"KOLO_HOST=" + uneven[rank]} })
	gives(t, []string{
		`horovod-dist "horovod" 0/3 [é0 é0 é1]`, `horovod-dist "horovod" 1/3 [é0 é0 é1]`, `horovod-dist "horovod" 2/3 [é0 é0 é1]`,
	})(idist.Spawn(t.Context(), "horovod", report, "é", idist.Config{NProcPerNode: 3, NNodes: 1, SpawnOptions: []spawn.Option{pretend}}))
	gives(t, []string{`native-dist "gloo" 0/1 [x0]`})(idist.Spawn(t.Context(), "gloo", report, "x", idist.Config{Hosts: "localhost:2"}))

	quiet := []spawn.Option{spawn.WithOutput(nil, nil)}
	_, err := idist.Spawn(t.Context(), "gloo", report, "panic", idist.Config{NProcPerNode: 2, SpawnOptions: quiet})
	assert.ErrorContains(t, err, "no data")
	var failure *spawn.RankError
	assert.ErrorAs(t, err, &failure)
	assert.Equal(t, serial, state())
}

func TestSpawnOnHosts(t *testing.T) {
	t.Setenv("KOLO_BIND_ADDR", "127.0.0.1")
	here := spawn.WithRemoteShell("sh", "-c", `exec sh -c "$1"`)
	gives(t, []string{
		`horovod-dist "horovod" 0/3 [x0 x1 x0]`, `horovod-dist "horovod" 1/3 [x0 x1 x0]`, `horovod-dist "horovod" 2/3 [x0 x1 x0]`,
	})(idist.Spawn(t.Context(), "horovod", report, "x",
		idist.Config{NProcPerNode: 2, NNodes: 2, Hosts: "a.invalid:4,b.invalid:1", SpawnOptions: []spawn.Option{here}}))
}

func TestSpawnRefusals(t *testing.T) {
	for _, c := range []struct {
		idist.Config
		kind error
		want string
	}{
		{idist.Config{NNodes: 2}, distributed.ErrInvalid, "give Hosts"},
		{idist.Config{NNodes: 2, NodeRank: 1, MasterAddr: "127.0.0.1", MasterPort: 2222}, distributed.ErrInvalid, "give Hosts"},
		{idist.Config{NodeRank: 1}, distributed.ErrInvalid, "give Hosts"},
		{idist.Config{NNodes: 2, NodeRank: 1, Hosts: "a.invalid,b.invalid"}, distributed.ErrInvalid, "NodeRank cannot be 1"},
		{idist.Config{NNodes: 2, Hosts: "localhost:2"}, distributed.ErrInvalid, "Hosts names 1"},
		{idist.Config{NProcPerNode: 4, Hosts: "127.0.0.1:2, [::1]"}, distributed.ErrInvalid, "3 slots for 4 ranks"},
		{idist.Config{Hosts: "localhost:x"}, distributed.ErrInvalid, "host:slots"},
		{idist.Config{NProcPerNode: -1}, distributed.ErrInvalid, "negative"},
		{idist.Config{InitMethod: "tcp://127.0.0.1:2222"}, distributed.ErrUnsupported, "only env://"},
	} {
		_, err := idist.Spawn(t.Context(), "horovod", report, "", c.Config)
		assert.ErrorIs(t, err, c.kind)
		assert.ErrorContains(t, err, c.want)
	}
	assert.ErrorContains(t, second(idist.Spawn[int, int](t.Context(), "gloo", nil, 0, idist.Config{})), "function is nil")
	assert.ErrorContains(t, second(idist.NewParallel(t.Context(), "", idist.Config{NProcPerNode: 2})), "with no backend")
}

func parallel(ctx context.Context, backend string, c idist.Config) ([]string, error) {
	p, err := idist.NewParallel(ctx, backend, c)
	if err != nil {
		return nil, err
	}
	results, err := idist.Run(ctx, p, report, "r")
	return results, errors.Join(err, p.Close())
}

var launched = spawn.Register("launched", func(ctx context.Context, backend string) ([]string, error) {
	results, err := parallel(ctx, backend, idist.Config{})
	return append(results, state()), err
})

func TestParallel(t *testing.T) {
	two := []string{`native-dist "gloo" 0/2 [r0 r1]`, `native-dist "gloo" 1/2 [r0 r1]`}
	gives(t, []string{serial + " [r0]"})(parallel(t.Context(), "", idist.Config{}))
	gives(t, two)(parallel(t.Context(), "gloo", idist.Config{NProcPerNode: 2}))

	results, err := launched.Run(t.Context(), 2, "gloo")
	require.NoError(t, err)
	for rank, r := range results {
		assert.Equal(t, []string{two[rank], serial}, r.Value)
	}
}
