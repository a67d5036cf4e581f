package rabit_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	_ "github.com/kolo-go/kolo/backends/mpi"
	"github.com/kolo-go/kolo/compat/rabit"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/spawn"
)

// envMPIRank marks this binary as a rank under mpirun.
const envMPIRank = "KOLO_TEST_RABIT_RANK"

func TestMain(m *testing.M) {
	spawn.Main()
	if dir := os.Getenv(envPod); dir != "" {
		pod(dir)
	}
	if os.Getenv(envMPIRank) == "" {
		goleak.VerifyTestMain(m)
	}
	got, err := tour(context.Background(), os.Args[1:])
	fmt.Printf("%v %v\n", got, err)
}

// launch runs f on n processes, and returns their results and all that was printed.
func launch[A, R any](t *testing.T, f *spawn.Func[A, R], n int, arg A, opts ...spawn.Option) (values []R, out string, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var text strings.Builder
	results, err := f.Run(ctx, n, arg, append([]spawn.Option{spawn.WithOutput(&text, &text), spawn.WithEnv("GORACE=atexit_sleep_ms=0")}, opts...)...)
	for _, r := range results {
		values = append(values, r.Value)
	}
	return values, text.String(), err
}

var touring = spawn.Register("tour", tour)

type extreme struct {
	value float32
	rank  int8
}

// tour makes every kind of call in each of two versions, and describes what they gave.
func tour(ctx context.Context, args []string) (string, error) {
	if _, err := rabit.Init(ctx, args); err != nil {
		return "", err
	}
	rank := rabit.GetRank()
	pid, err := rabit.BroadcastObject(ctx, os.Getpid(), 0) // a respawned root has another, and must get the first
	if err != nil {
		return "", err
	}
	var lines []string
	saves := 0
	version, err := rabit.LoadCheckPointLocal(ctx, &lines, &saves)
	for ; err == nil && version < 2; version++ {
		sum, low, high, bits := []float64{0}, []int32{int32(rank + 5)}, []int{rank}, []uint32{1 << rank}
		shared, names := []int64{int64(10*version + rank)}, map[string]int{fmt.Sprint("r", rank): version}
		best := []extreme{{float32(rank % 2), int8(rank)}}
		err = errors.Join(
			rabit.Allreduce(ctx, sum, rabit.Sum, func() { sum[0] = float64(rank) + 0.5 }),
			rabit.Allreduce(ctx, low, rabit.Min, nil),
			rabit.Allreduce(ctx, high, rabit.Max, nil),
			rabit.Allreduce(ctx, bits, rabit.BitOR, nil),
			rabit.Broadcast(ctx, shared, 2),
			rabit.AllreduceFunc(ctx, best, func(acc, next *extreme) {
				if next.value > acc.value {
					*acc = *next
				}
			}, nil),
			rabit.AllreduceObject(ctx, &names, func(acc, next *map[string]int) {
				for name, n := range *next {
					(*acc)[name] = n
				}
			}, nil),
		)
		parts, errParts := rabit.Allgather(ctx, []int{pid, pid}[:rank])
		if err = errors.Join(err, errParts); err == nil {
			lines = append(lines, fmt.Sprint(sum, low, high, bits, shared, best, names, len(parts[0]), parts[1][0] == pid && parts[2][1] == pid))
			saves += 1 + rank
			err = rabit.CheckPointLocal(ctx, &lines, &saves)
		}
	}
	if err != nil {
		return "", err
	}
	rabit.TrackerPrintf("rank %d is done\n", rank)
	text := fmt.Sprint(rank, rabit.GetWorldSize(), rabit.IsDistributed(), rabit.VersionNumber(), saves, lines)
	return text, rabit.Finalize(ctx)
}

func toured(rank int) string {
	return fmt.Sprintf("%d 3 true 2 %d [[4.5] [5] [2] [7] [2] [{1 1}] map[r0:0 r1:0 r2:0] 0 true "+
		"[4.5] [5] [2] [7] [12] [{1 1}] map[r0:1 r1:1 r2:1] 0 true]", rank, 2*(1+rank))
}

func TestStandardAndMockEngines(t *testing.T) {
	for _, c := range []struct {
		args  string
		kills int
	}{
		{"rabit_engine=standard", 0},
		{"rabit_engine=mock mock=0,0,3,0 mock=0,1,8,1 mock=2,1,8,0 mock=1,1,5,0 mock=1,1,2,1", 5},
		{"force_local=1 report_stats=1 mock=1,1,7,0", 1},
	} {
		t.Run(c.args, func(t *testing.T) {
			got, out, err := launch(t, touring, 3, strings.Fields(c.args), spawn.WithMaxRespawns(c.kills))
			require.NoError(t, err, out)
			assert.Equal(t, []string{toured(0), toured(1), toured(2)}, got)
			assert.Equal(t, c.kills, strings.Count(out, "killed by SIGKILL"), out)
			assert.Contains(t, out, "[1]<stdout>:rank 1 is done\n")
			assert.Equal(t, strings.Contains(c.args, "report_stats"), strings.Contains(out, "[v2] global_size=0,local_size="), out)
		})
	}
}

func TestMockEndsAJobWithNoRespawns(t *testing.T) {
	_, out, err := launch(t, touring, 3, []string{"mock=1,1,0,0"})
	failed, ok := errors.AsType[*spawn.RankError](err)
	require.True(t, ok, "%v\n%s", err, out)
	assert.Equal(t, 1, failed.Rank)
	assert.Equal(t, 128+int(syscall.SIGKILL), spawn.ExitCode(err))
}

func TestMPIEngine(t *testing.T) {
	const mpirun = "mpirun.mpich"
	if _, err := exec.LookPath(mpirun); err != nil {
		require.NotEqual(t, "true", os.Getenv("CI"), "%s is not installed, and CI=true", mpirun)
		t.Skipf("%s is not installed", mpirun)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, mpirun, "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-n", "3", os.Args[0], "rabit_engine=mpi")
	cmd.Env = append(os.Environ(), envMPIRank+"=1", "KOLO_LOG_LEVEL=info", "KOLO_MPI_LIBRARY=", "GORACE=atexit_sleep_ms=0",
		"UCX_NET_DEVICES=lo", "UCX_TLS=self,sm", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // lets it stop its ranks
	cmd.WaitDelay = 10 * time.Second
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "backend=mpi")
	for rank := range 3 {
		assert.Contains(t, string(out), toured(rank)+" <nil>\n")
	}
}

func TestMistakesLeaveTheRankUsable(t *testing.T) {
	ctx := t.Context()
	require.ErrorIs(t, rabit.Allreduce(ctx, []int{1}, rabit.Sum, nil), rabit.ErrNotInitialized)
	assert.Equal(t, []int{0, 1, 0}, []int{rabit.GetRank(), rabit.GetWorldSize(), rabit.VersionNumber()})
	_, err := rabit.Init(ctx, nil)
	require.NoError(t, err)
	assert.NotEmpty(t, rabit.GetProcessorName())
	assert.False(t, rabit.IsDistributed())

	refused := func(want string, err error) {
		t.Helper()
		assert.ErrorIs(t, err, distributed.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	second := func(_ any, err error) error { return err }
	model := 5
	refused("called already", second(rabit.Init(ctx, nil)))
	refused("does not take float32", rabit.Allreduce(ctx, []float32{1}, rabit.BitOR, nil))
	refused("root 1 is outside", rabit.Broadcast(ctx, []int{1}, 1))
	refused("root -1 is outside", second(rabit.BroadcastObject(ctx, "", -1)))
	refused("cannot encode", second(rabit.BroadcastObject(ctx, extreme{}, 0)))
	refused("function is nil", rabit.AllreduceFunc(ctx, []int{1}, nil, nil))
	refused("AllreduceObject takes", rabit.AllreduceFunc(ctx, []string{""}, func(_, _ *string) {}, nil))
	refused("call LoadCheckPoint first", rabit.CheckPoint(ctx, &model))
	refused("model is nil", second(rabit.LoadCheckPoint[int](ctx, nil)))
	refused("cannot encode", second(rabit.LoadCheckPoint(ctx, new(extreme))))

	version, err := rabit.LoadCheckPoint(ctx, &model)
	require.NoError(t, err)
	assert.Equal(t, []int{0, 5}, []int{version, model})
	refused("loaded already", second(rabit.LoadCheckPoint(ctx, &model)))
	refused("with no local model", rabit.CheckPointLocal(ctx, &model, &model))
	refused("it saves string", rabit.LazyCheckPoint(ctx, new(string)))
	require.NoError(t, rabit.Allreduce(ctx, []int{1}, rabit.Sum, func() {
		assert.ErrorIs(t, rabit.CheckPoint(ctx, &model), distributed.ErrBusy)
	}))
	require.NoError(t, errors.Join(rabit.CheckPoint(ctx, &model), rabit.LazyCheckPoint(ctx, &model)))
	assert.Equal(t, 2, rabit.VersionNumber())
	require.NoError(t, rabit.Finalize(ctx))
	assert.ErrorIs(t, rabit.CheckPoint(ctx, &model), rabit.ErrNotInitialized)
}
