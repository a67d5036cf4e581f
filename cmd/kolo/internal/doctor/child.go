package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// marker starts the line of a step's finding, among whatever libraries and launchers print.
const marker = "kolo-doctor:"

// outerJob clears the variables of a job that the doctor itself runs in, which a step would take for its own.
var outerJob = []string{"KOLO_RANK=", "KOLO_WORLD_SIZE=", "KOLO_LAUNCHER=", "KOLO_RENDEZVOUS=", "KOLO_COORDINATOR=", "HOROVOD_SIZE=", "WORLD_SIZE=", "RANK="}

// run returns all that a command printed.
func (d Doctor) run(ctx context.Context, env []string, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = slices.Concat(os.Environ(), outerJob, env)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // lets a launcher stop its ranks
	cmd.WaitDelay = 5 * time.Second
	// MPICH's launcher dies of SIGPIPE if it passes on the end of its input to a rank that has exited, so that stays open.
	if _, err := cmd.StdinPipe(); err != nil {
		return "", err
	}
	output, err := cmd.CombinedOutput()
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within %v", d.Timeout)
	}
	return string(output), err
}

// step runs a step in a child, or in the ranks of a launcher.
func (d Doctor) step(ctx context.Context, name string, env []string, launcher ...string) finding {
	output, err := d.run(ctx, env, append(launcher, d.Kolo, "doctor", "--step", name, "--timeout", d.Timeout.String())...)
	if err == nil {
		var f finding
		_, answer, _ := strings.Cut(output, marker)
		if json.NewDecoder(strings.NewReader(answer)).Decode(&f) == nil {
			return f
		}
		err = errors.New("it ended without an answer")
	}
	return finding{broken, append([]string{err.Error()}, firstLines(output)...)}
}

// firstLines returns the first lines of a failure's output, where its cause is, without repeats or a stack trace.
func firstLines(output string) (lines []string) {
	const mostShown = 8
	output, _, _ = strings.Cut(output, "\ngoroutine ")
	for line := range strings.Lines(output) {
		line = strings.TrimSpace(line)
		if strings.Trim(line, "-=") != "" && !strings.HasPrefix(line, marker) && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines[:min(len(lines), mostShown)]
}
