package nccl_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/gpu/libnccl"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
	"github.com/kolo-go/kolo/spawn"
)

func ownRank() int { return must(strconv.Atoi(os.Getenv("KOLO_RANK"))) }

// byRank gives a variable a value for each rank.
func byRank(name string, values ...string) spawn.Option {
	return spawn.WithRankEnv(func(rank int) []string { return []string{name + "=" + values[rank]} })
}

// refused returns the error of an Init that must fail.
func refused(t *testing.T, opts ...distributed.Option) error {
	t.Helper()
	_, err := distributed.Init(t.Context(), opts...)
	require.Error(t, err)
	require.NotErrorIs(t, err, distributed.ErrUnsupported)
	return err
}

func TestChoiceOfGPU(t *testing.T) {
	for name, c := range map[string]struct {
		setting spawn.Option
		indices []int // within each rank's visible set
		gpus    []int // of the machine
	}{
		"by local rank":   {spawn.WithEnv(), []int{0, 1, 2}, []int{0, 1, 2}},
		"listed":          {spawn.WithEnv("VISIBLE_DEVICES=3,0"), []int{3, 0}, []int{3, 0}},
		"listed in a set": {spawn.WithEnv("CUDA_VISIBLE_DEVICES=3,2,1", "VISIBLE_DEVICES=0,2"), []int{0, 2}, []int{3, 1}},
		"one visible":     {byRank("CUDA_VISIBLE_DEVICES", "2", "0", "3", "1"), []int{0, 0, 0, 0}, []int{2, 0, 3, 1}},
		"two hosts": {spawn.WithRankEnv(func(rank int) []string {
			return []string{fmt.Sprint("KOLO_HOST=", rank%2), "CUDA_VISIBLE_DEVICES=" + []string{"0,1", "2,3"}[rank%2]}
		}), []int{0, 0, 1}, []int{0, 2, 1}},
	} {
		t.Run(strings.ReplaceAll(name, " ", "_"), func(t *testing.T) {
			onRanks(t, len(c.gpus), double(t, gputest.Machine{GPUs: 4}), func() {
				visible, log := os.Getenv("CUDA_VISIBLE_DEVICES"), new(bytes.Buffer)
				m := start(t, distributed.WithLogger(slog.New(slog.NewTextHandler(log, nil))), distributed.WithLogLevel(slog.LevelInfo))
				require.Equal(t, distributed.Device{Kind: "cuda", Index: c.indices[m.Rank()]}, m.Device())
				require.Equal(t, 1, strings.Count(log.String(), "\n"), log)
				require.Contains(t, log.String(), "backend=nccl")
				require.Contains(t, log.String(), gputest.UUID(c.gpus[m.Rank()]))
				require.Equal(t, visible, os.Getenv("CUDA_VISIBLE_DEVICES"))
				usable(t, m)
			}, c.setting)
		})
	}
}

// The double would report a violation if NCCL were started.
func TestTwoRanksOnOneGPUAreNamed(t *testing.T) {
	onRanks(t, 3, double(t, gputest.Machine{GPUs: 2}), func() {
		for _, allowed := range []bool{false, ownRank() != 2} {
			err := refused(t, distributed.WithSharedGPU(allowed))
			require.ErrorIs(t, err, distributed.ErrInvalid)
			require.ErrorContains(t, err, "ranks 0, 2 on ")
			require.ErrorContains(t, err, gputest.UUID(0))
			require.ErrorContains(t, err, "KOLO_SHARE_GPU=1")
			require.NotContains(t, err.Error(), gputest.UUID(1))
		}
	})
}

func TestSharedGPU(t *testing.T) {
	onRanks(t, 2, append(gpus(t, 1), "VISIBLE_DEVICES=0"), func() {
		require.ErrorContains(t, refused(t, distributed.WithSharedGPU(false)), "have the same GPU, GPU-")
		usable(t, start(t, distributed.WithSharedGPU(true)))
	})
}

func TestSharedGPUOnOlderNCCL(t *testing.T) {
	onRanks(t, 2, append(double(t, gputest.Machine{GPUs: 1, NCCLVersion: 22105}), "KOLO_SHARE_GPU=1"), func() {
		usable(t, start(t))
		require.Empty(t, os.Getenv("NCCL_MULTI_RANK_GPU_ENABLE"))
	})
}

func TestCannotStart(t *testing.T) {
	for name, c := range map[string]struct {
		setting string // of rank 1
		words   string
	}{
		"no_GPU":        {"CUDA_VISIBLE_DEVICES=", `no GPU: .* sees none with CUDA_VISIBLE_DEVICES=""`},
		"no_driver":     {"KOLO_CUDA_LIBRARY=/absent/libcuda.so.1", "no CUDA driver: looked for /absent/libcuda.so.1"},
		"no_library":    {"KOLO_NCCL_LIBRARY=/absent/libnccl.so.2", "no NCCL library: looked for /absent/libnccl.so.2"},
		"other_library": {"KOLO_NCCL_LIBRARY=libm.so.6", "libm.so.6 is not NCCL 2.18.1 or later"},
		"old_library":   {"KOLO_DOUBLE_NCCL_VERSION=21403", "is NCCL 2.14.3, and 2.18.1 or later is needed"},
		"bad_list":      {"VISIBLE_DEVICES=0,5", "there is no GPU 5"},
	} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, 2, double(t, gputest.Machine{GPUs: 2}), func() {
				err := refused(t)
				require.Regexp(t, c.words, err.Error())
				if ownRank() == 0 {
					requireLost(t, err, 1, "it could not start")
				}
			}, spawn.WithRankEnv(func(rank int) []string { return []string{c.setting}[:rank] }))
		})
	}
}

// firstUse returns the error of a new world's first call on the device, which must fail.
func firstUse(t *testing.T, opts ...distributed.Option) error {
	t.Helper()
	m, err := distributed.Init(t.Context(), opts...)
	if err == nil {
		err = distributed.AllReduceBuffer(t.Context(), m, upload(t, m, 1), distributed.Sum)
		require.NoError(t, m.Close())
	}
	require.Error(t, err)
	return err
}

func TestARankWhoseNCCLCannotStartIsNamed(t *testing.T) {
	onRanks(t, 2, double(t, gputest.Machine{GPUs: 2}), func() {
		err := firstUse(t)
		require.ErrorContains(t, err, "ncclCommInitRankConfig: unhandled cuda error")
		if ownRank() == 0 {
			requireLost(t, err, 1, "starting NCCL")
		}
	}, byRank(gputest.FaultVariable, "", string(gputest.InitFails)))
}

func TestCheckMustAgree(t *testing.T) {
	onRanks(t, 2, gpus(t, 2), func() {
		require.ErrorContains(t, refused(t, distributed.WithCheck(ownRank() == 0)), "KOLO_CHECK")
	})
}

// A failed init leaves a group open on its thread, which the double would report in the next.
func TestInitAfterFailedInit(t *testing.T) {
	onRanks(t, 1, double(t, gputest.Machine{GPUs: 1}), func() {
		first := start(t)
		usable(t, first)
		t.Setenv(gputest.FaultVariable, string(gputest.InitFails))
		require.ErrorContains(t, firstUse(t), "the double was told to fail")
		t.Setenv(gputest.FaultVariable, "")
		second := must(distributed.Init(t.Context()))
		usable(t, first)
		usable(t, second)
		require.NoError(t, second.Close())
	})
}

func TestInitHasADeadline(t *testing.T) {
	t.Parallel()
	for _, fault := range []gputest.Fault{gputest.InitStalls, gputest.InitHangs, gputest.DriverHangs} {
		t.Run(string(fault), func(t *testing.T) {
			t.Parallel()
			if isRank {
				err := firstUse(t, distributed.WithStartTimeout(time.Second))
				require.ErrorIs(t, err, context.DeadlineExceeded)
				if fault == gputest.InitStalls {
					released(t)
				}
				fmt.Println("gave up:", err)
				os.Exit(3) // past the check for goroutines, one of which is still in the library
			}
			out, err := launch(t, 1, double(t, gputest.Machine{GPUs: 1, Fault: fault}))
			require.Equal(t, 3, spawn.ExitCode(err), out)
			require.Regexp(t, "gave up: .*(starting NCCL|loading the CUDA driver)", out)
			require.NotContains(t, out, "after Close")
		})
	}
}

// TestRealLibraryWithoutDriver runs in a process of its own, in which NCCL's listener is left behind.
func TestRealLibraryWithoutDriver(t *testing.T) {
	if onRealGPUs {
		t.Skip("it needs a machine without a driver")
	}
	onRanks(t, 1, []string{"KOLO_NCCL_LIBRARY=" + gputest.RealNCCL(t), "KOLO_CUDA_LIBRARY=" + gputest.Stub(t)}, func() {
		library := must(libnccl.Open(os.Getenv("KOLO_NCCL_LIBRARY")))
		require.Regexp(t, `^2\.\d\d\.\d+$`, library.Version().String())
		require.NotEqual(t, must(library.NewID()), must(library.NewID()))
		_, err := library.Ready(0)
		require.ErrorContains(t, err, "ncclCommGetAsyncError: invalid argument")

		require.ErrorIs(t, refused(t), cuda.ErrNoDriver)
		if _, absent := cuda.Open(""); absent != nil {
			require.ErrorContains(t, refused(t, distributed.WithCUDALibrary("")), absent.Error())
		}
	})
}
