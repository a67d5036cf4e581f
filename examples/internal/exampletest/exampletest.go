// Package exampletest runs an example's test binary as the example itself.
package exampletest

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kolo-go/kolo/spawn"
)

const marker = "TEST_AS_EXAMPLE"

// The race detector would otherwise hold every process for a second at its end.
var env = []string{marker + "=1", "GORACE=atexit_sleep_ms=0"}

// Main is the example's TestMain.
func Main(m *testing.M, main func()) {
	spawn.Main()
	if os.Getenv(marker) != "" {
		main()
		return
	}
	m.Run()
}

// Run runs the example with no launcher, and returns all that it printed.
func Run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Launch runs the example as `kolo run -np n` does, and returns all that it printed.
func Launch(ctx context.Context, n int, args ...string) (string, error) {
	var out strings.Builder
	err := spawn.Command(ctx, n, append([]string{os.Args[0]}, args...), spawn.WithEnv(env...), spawn.WithOutput(&out, &out))
	return out.String(), err
}
