package rabit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/testutil/binary"
	"github.com/kolo-go/kolo/internal/testutil/tcptest"
)

// envPod makes this binary run [pod], on the directory that it names.
const envPod = "KOLO_TEST_RABIT_POD"

// pod trains as one of an Indexed Job, until the directory has a file named stop. It leaves its result there.
func pod(dir string) {
	index := os.Getenv("JOB_COMPLETION_INDEX")
	fmt.Println("started", index, os.Getpid())
	out, err := train(context.Background(), training{StopFile: filepath.Join(dir, "stop")})
	if err == nil {
		text, _ := json.Marshal(out) // the test fails on an empty file
		err = os.WriteFile(filepath.Join(dir, index), text, 0o600)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "pod", index, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func TestUnderACoordinator(t *testing.T) {
	t.Parallel()
	kolo, dir, r := binary.Of(t, "cmd/kolo"), t.TempDir(), newRoster(len(twoHosts))
	addr, err := tcptest.FreeAddr()
	require.NoError(t, err)
	output, stdout, err := os.Pipe()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	context.AfterFunc(ctx, func() { _ = stdout.Close() })
	running.Go(func() {
		r.follow(output)
		_ = output.Close()
	})

	start := func(cmd *exec.Cmd, env ...string) (kill func(), wait func() error) {
		cmd.Env = slices.Concat(os.Environ(), env, []string{"KOLO_SECRET=the-secret-of-these-tests", "GORACE=atexit_sleep_ms=0"})
		cmd.Stdout, cmd.Stderr = stdout, t.Output()
		require.NoError(t, cmd.Start())
		wait = sync.OnceValue(cmd.Wait)
		running.Go(func() { _ = wait() })
		return func() { _, _ = cmd.Process.Kill(), wait() }, wait
	}
	coordinate := func() (kill func(), wait func() error) {
		return start(exec.CommandContext(ctx, kolo, "coordinator", "--listen", addr, "--min-np", "7", "--max-np", "7"))
	}
	pods := make([]func() error, len(twoHosts))
	schedule := func(host string, ranks ...int) {
		for _, rank := range ranks {
			_, pods[rank] = start(exec.CommandContext(ctx, os.Args[0]),
				envPod+"="+dir, "KOLO_COORDINATOR="+addr, fmt.Sprint("JOB_COMPLETION_INDEX=", rank), "KOLO_HOST="+host)
		}
	}

	killCoordinator, _ := coordinate()
	schedule("a", 0, 1, 2)
	schedule("b", 3, 4, 5, 6)
	require.True(t, r.await() && r.killAtOnce(3, 4, 5, 6))
	schedule("c", 3, 4, 5, 6)
	require.True(t, r.await())

	// The next host is lost while there is no coordinator.
	killCoordinator()
	require.True(t, r.killAtOnce(0, 1, 2))
	schedule("d", 0, 1, 2)
	_, coordinator := coordinate()
	require.True(t, r.await())

	require.NoError(t, os.WriteFile(filepath.Join(dir, "stop"), nil, 0o600))
	got := make([]trained, len(twoHosts))
	for rank, wait := range pods {
		require.NoError(t, wait())
		text, err := os.ReadFile(filepath.Join(dir, fmt.Sprint(rank)))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &got[rank]))
	}
	assert.NoError(t, coordinator())
	assertFaultFree(ctx, t, got, onHosts(twoHosts))
}
