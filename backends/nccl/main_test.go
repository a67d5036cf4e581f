package nccl_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	_ "github.com/kolo-go/kolo/backends/nccl"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
	"github.com/kolo-go/kolo/spawn"
)

// envRank marks this binary as one rank of a test, and holds that test's full name.
const envRank = "KOLO_TEST_NCCL_RANK"

var (
	isRank = os.Getenv(envRank) != ""
	inCI   = os.Getenv("CI") == "true"

	// onRealGPUs makes the tests use this machine's driver and NCCL in place of the double.
	onRealGPUs = os.Getenv("KOLO_TEST_REAL_GPUS") == "1"
)

func TestMain(m *testing.M) {
	spawn.Main()
	_ = flag.Set("test.parallel", "6") // the parallel tests mostly wait
	goleak.VerifyTestMain(m)
}

// double returns the environment of a machine that only the double can be.
func double(t *testing.T, m gputest.Machine) []string {
	t.Helper()
	switch {
	case isRank:
		return nil
	case onRealGPUs:
		t.Skip("it needs the double")
	}
	return gputest.Env(t, m)
}

// few is the size of world for most tests. Two ranks fit on a single real GPU.
var few = map[bool]int{false: 3, true: 2}[onRealGPUs]

// gpus returns the environment of n ranks with a GPU each. If real ones are too few, ranks share them.
func gpus(t *testing.T, n int) []string {
	t.Helper()
	if !onRealGPUs || isRank {
		return double(t, gputest.Machine{GPUs: n})
	}
	driver, err := cuda.Open(os.Getenv("KOLO_CUDA_LIBRARY"))
	require.NoError(t, err)
	count, err := driver.Count()
	require.NoError(t, err)
	usable, err := cuda.Usable(count, os.Getenv("VISIBLE_DEVICES"))
	require.NoError(t, err)
	switch {
	case n <= len(usable):
		return nil
	case n > 2*len(usable):
		t.Skipf("%d ranks are more than two for each of %d GPUs", n, len(usable))
	}
	return []string{"KOLO_SHARE_GPU=1"}
}

// narrowing returns the levels of -test.run below the current test, by which .ci/gpu picks what its ranks run.
func narrowing(t *testing.T) []string {
	if !onRealGPUs { // elsewhere the pattern may be a list of alternatives, which has no levels
		return nil
	}
	levels := strings.Split(flag.Lookup("test.run").Value.String(), "/")
	return levels[min(len(levels), 1+strings.Count(t.Name(), "/")):]
}

// self returns the command and the variables that run the current test as a rank.
func self(t *testing.T) (argv, env []string) {
	run := append([]string{"^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"}, narrowing(t)...)
	argv = []string{os.Args[0], "-test.v", "-test.run=" + strings.Join(run, "/"), "-test.skip=" + flag.Lookup("test.skip").Value.String()}
	env = []string{envRank + "=" + t.Name(), "KOLO_BACKEND=nccl", "NCCL_SOCKET_IFNAME=lo", "NCCL_SET_THREAD_NAME=1", "GORACE=atexit_sleep_ms=0"}
	if !onRealGPUs {
		env = append(env, "VISIBLE_DEVICES=", "KOLO_SHARE_GPU=")
	} else if deadline, ok := t.Deadline(); ok { // ranks that hang print their stacks while someone still listens
		argv = append(argv, fmt.Sprint("-test.timeout=", max(time.Until(deadline)-3*time.Second, time.Second)))
	}
	return argv, env
}

// launch runs the current test in n processes, and returns what they printed. On real GPUs it also shows that as it comes.
func launch(t *testing.T, n int, env []string, opts ...spawn.Option) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), map[bool]time.Duration{false: 3 * time.Minute, true: time.Hour}[onRealGPUs])
	defer cancel()
	var out bytes.Buffer
	sink := io.Writer(&out)
	if onRealGPUs {
		sink = io.MultiWriter(&out, os.Stdout)
	}
	argv, own := self(t)
	err := spawn.Command(ctx, n, argv, slices.Concat([]spawn.Option{
		spawn.WithEnv(slices.Concat(own, env)...), spawn.WithOutput(sink, sink), spawn.WithReportPeriod(time.Minute),
	}, opts)...)
	return out.String(), err
}

func passes(out, name string) int { return strings.Count(out, "--- PASS: "+name+" (") }

// onRanks runs body in n processes, all of which must pass.
func onRanks(t *testing.T, n int, env []string, body func(), opts ...spawn.Option) (output string) {
	t.Helper()
	if isRank {
		body()
		return ""
	}
	out, err := launch(t, n, env, opts...)
	require.NoError(t, err, out)
	require.Equal(t, n, passes(out, t.Name()), out)
	return out
}

// start returns a world that is closed with the test, after which nothing may be left on the device.
func start(t *testing.T, opts ...distributed.Option) distributed.ComputationModel {
	t.Helper()
	m, err := distributed.Init(t.Context(), opts...)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, m.Close())
		released(t)
	})
	return m
}

func released(t *testing.T) {
	t.Helper()
	if onRealGPUs || t.Failed() {
		return
	}
	var c gputest.Counters
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if c = must(gputest.Count()); c.Streams+c.Events+c.Communicators == 0 {
			return
		}
	}
	t.Errorf("after Close the double counts %+v", c)
}

// staysOnDevice asserts that f launches NCCL's work and copies nothing to or from the host.
func staysOnDevice(t *testing.T, f func()) {
	t.Helper()
	if onRealGPUs {
		f()
		return
	}
	before := must(gputest.Count())
	f()
	after := must(gputest.Count())
	require.Equal(t, before.ToHost, after.ToHost, "copies to the host")
	require.Equal(t, before.ToDevice, after.ToDevice, "copies from the host")
	require.Greater(t, after.Launches, before.Launches)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func upload[T distributed.Element](t *testing.T, m distributed.ComputationModel, xs ...T) distributed.Buffer {
	t.Helper()
	b := must(distributed.NewBuffer(m, distributed.TypeOf[T](), len(xs)))
	require.NoError(t, distributed.CopyBuffer(b, distributed.BufferOf(xs)))
	return b
}

func download[T distributed.Element](t *testing.T, b distributed.Buffer) []T {
	t.Helper()
	require.Equal(t, "cuda", b.Device().Kind)
	xs := make([]T, b.Len())
	require.NoError(t, distributed.CopyBuffer(distributed.BufferOf(xs), b))
	return xs
}

// usable asserts that a model reduces on its device.
func usable(t *testing.T, m distributed.ComputationModel) {
	t.Helper()
	b, n := upload(t, m, 1, m.Rank()), m.WorldSize()
	defer b.Free()
	require.NoError(t, distributed.AllReduceBuffer(t.Context(), m, b, distributed.Sum))
	require.Equal(t, []int{n, n * (n - 1) / 2}, download[int](t, b))
}

func requireLost(t *testing.T, err error, rank int, cause string) {
	t.Helper()
	var lost *distributed.PeerError
	require.ErrorAs(t, err, &lost)
	require.Equal(t, rank, lost.Rank, fmt.Sprint(err))
	require.ErrorContains(t, err, cause)
}
