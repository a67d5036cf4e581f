package nccl_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/testutil/gputest"
)

// TestScriptForRealGPUs has the script take the double for a machine with one GPU and NCCL 2.28.
func TestScriptForRealGPUs(t *testing.T) {
	env := double(t, gputest.Machine{GPUs: 1, NCCLVersion: 22809})
	if os.Getenv("KOLO_TEST_FULL_SIZE") != "1" || race {
		t.Skip("it repeats the other tests, so it runs only with KOLO_TEST_FULL_SIZE=1 and without the race detector")
	}
	bin := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "../../.ci/gpu", "--build", bin).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Less(t, sizeOf(t, bin), int64(60<<20))

	run := func(t *testing.T, status int, settings ...string) (report string) {
		folder := t.TempDir()
		cmd := exec.CommandContext(t.Context(), filepath.Join(bin, "gpu"), folder)
		cmd.Env = slices.Concat(os.Environ(), env, []string{"CI=", "KOLO_TEST_FULL_SIZE="}, settings)
		out, _ := cmd.CombinedOutput()
		require.Equal(t, status, cmd.ProcessState.ExitCode(), "%s", out)
		return string(must(os.ReadFile(filepath.Join(folder, "report.txt"))))
	}
	t.Run("whole", func(t *testing.T) {
		report := run(t, 0)
		require.Regexp(t, `^Passed after .* 0 failed, .* 0 did not fit`, report)
		require.Regexp(t, `\nskipped .* TestCannotStart: it needs the double\n`, report)
		require.Regexp(t, `\nskipped .* beside PyTorch on NCCL, world of 2: .* has no (PyTorch|CUDA)\n`, report)
		require.Regexp(t, `(?s)\npassed [^\n]* TestCallsOnAStream\n.* TestConcurrentCallsLaunchInOneOrder\n.* beside PyTorch`, report)
		require.Contains(t, report, "# allreduce: ranks 2, backend nccl, device cuda")
		for _, check := range []string{"DeviceOps", "DeviceGroups", "DeviceFailure", "IdleWait", "ManyGroups"} {
			require.Equal(t, 2, passes(report, "TestConformance/2/world=2/"+check), check)
		}
	})
	t.Run("goes on after a failure", func(t *testing.T) {
		report := run(t, 1, "ONLY=doctor|TestSharedGPU$", gputest.FaultVariable+"="+string(gputest.InitFails))
		require.Regexp(t, `^Failed after .*\nFAILED .* kolo doctor: exit status 1\nFAILED .* TestSharedGPU: `, report)
		require.Contains(t, report, "the double was told to fail")
	})
	t.Run("keeps its deadline", func(t *testing.T) {
		report := run(t, 1, "ONLY=doctor|TestSharedGPU$", "DEADLINE=22", gputest.FaultVariable+"="+string(gputest.InitHangs))
		require.Regexp(t, `^Failed after .*\nFAILED .* kolo doctor: no end within .*\nLATE .* TestSharedGPU: `, report)
	})
	t.Run("without a GPU", func(t *testing.T) {
		require.Regexp(t, `\nskipped .* TestSharedGPU: CUDA finds no GPU\n`, run(t, 1, "ONLY=doctor|TestSharedGPU$", "KOLO_DOUBLE_GPUS=0"))
	})
}

func sizeOf(t *testing.T, folder string) (total int64) {
	require.NoError(t, filepath.Walk(folder, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += info.Size()
		}
		return err
	}))
	return total
}
