package conformance

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// pollOn keeps a thread of the given name busy until the test ends.
func pollOn(t *testing.T, name string) {
	const nameFile = "/proc/thread-self/comm"
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		old, _ := os.ReadFile(nameFile) // the write fails if this does
		result <- os.WriteFile(nameFile, []byte(name), 0)
		for t.Context().Err() == nil {
			continue
		}
		result <- os.WriteFile(nameFile, old[:max(len(old)-1, 0)], 0)
	}()
	t.Cleanup(func() { require.NoError(t, <-result) })
	require.NoError(t, <-result)
}

func TestOnlyNCCLMayPoll(t *testing.T) {
	pollOn(t, "NCCL Progress 0")
	idle := named(t, "IdleWait")
	require.NoError(t, idle.run(t.Context(), fake{t: t}.factory, 2))
	require.ErrorContains(t, idle.run(t.Context(), fake{t: t, bug: "spins"}.factory, 2), "of processor time")
}
