package e2e_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/elastic"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/job/wire"
	"github.com/kolo-go/kolo/internal/testutil/binary"
)

// counter is an elastic worker that commits one step after another, until a file exists. Rank 0 prints each.
func counter() int {
	step, done := 0, false
	state, err := elastic.NewState(elastic.Value("step", &step), elastic.Value("done", &done))
	if err == nil {
		err = elastic.Run(context.Background(), state, func(ctx context.Context, m distributed.ComputationModel) (err error) {
			for !done && err == nil {
				time.Sleep(10 * time.Millisecond)
				_, absent := os.Stat(os.Args[1])
				if done, err = distributed.AllReduceValue(ctx, m, absent == nil, distributed.Max); err != nil {
					return err
				}
				if step++; m.Rank() == 0 {
					fmt.Println("working on", step)
				}
				err = state.Commit(ctx, m)
				if _, changed := errors.AsType[*elastic.HostsUpdatedError](err); (err == nil || changed) && m.Rank() == 0 {
					fmt.Printf("committed %d on %d ranks\n", step, m.WorldSize())
				}
			}
			return err
		})
	}
	if err != nil && !errors.Is(err, elastic.ErrRemoved) {
		fmt.Println(err)
		return 1
	}
	return 0
}

// A coordinated job is some processes that a test starts as a scheduler would, and all that they print.
type coordinated struct {
	tb                 testing.TB
	kolo, addr, secret string
	stopFile           string
	env                []string

	mu    sync.Mutex
	lines []stampedLine
}

type stampedLine struct {
	text string
	at   time.Time
}

func newCoordinated(tb testing.TB, addr string, env ...string) *coordinated {
	j := &coordinated{tb: tb, kolo: binary.Of(tb, "cmd/kolo"), addr: addr, secret: wire.NewSecret(), stopFile: filepath.Join(tb.TempDir(), "stop")}
	j.env = slices.Concat(env, []string{"KOLO_COORDINATOR=" + addr, "KOLO_SECRET=" + j.secret, role + "=counter", "GORACE=atexit_sleep_ms=0"})
	tb.Cleanup(func() {
		if lines := j.since(0); tb.Failed() {
			lines = slices.DeleteFunc(lines, func(l stampedLine) bool { return strings.HasPrefix(l.text, "working") })
			for i, l := range lines {
				if i == 0 || !strings.HasPrefix(l.text, "committed") || !strings.HasPrefix(lines[i-1].text, "committed") {
					tb.Log(l.at.Format("04:05.000"), l.text)
				}
			}
		}
	})
	return j
}

// A task is a process of the job, with its children.
type task struct {
	*exec.Cmd
	wait func() error
}

func (j *coordinated) start(cmd *exec.Cmd) task {
	r, w, err := os.Pipe()
	require.NoError(j.tb, err)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = append(os.Environ(), j.env...), w, w, &syscall.SysProcAttr{Setpgid: true}
	require.NoError(j.tb, errors.Join(cmd.Start(), w.Close()))
	read := make(chan struct{})
	go func() {
		defer close(read)
		j.read(r)
	}()
	t := task{cmd, sync.OnceValue(func() error {
		defer time.AfterFunc(5*time.Minute, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }).Stop()
		<-read
		return cmd.Wait()
	})}
	j.tb.Cleanup(t.kill)
	return t
}

func (t task) kill() {
	if t.ProcessState == nil {
		_ = syscall.Kill(-t.Process.Pid, syscall.SIGKILL)
	}
	_ = t.wait()
}

func (j *coordinated) read(r io.ReadCloser) {
	for lines := bufio.NewScanner(r); lines.Scan(); {
		j.mu.Lock()
		j.lines = append(j.lines, stampedLine{lines.Text(), time.Now()})
		j.mu.Unlock()
	}
	_ = r.Close()
}

func (j *coordinated) coordinator(least, most int, flags ...string) task {
	return j.start(exec.Command(j.kolo, append([]string{"coordinator", "--listen", j.addr, fmt.Sprint("--min-np=", least), fmt.Sprint("--max-np=", most)}, flags...)...))
}

func (j *coordinated) counter() []string { return []string{os.Args[0], j.stopFile} }

// mark returns how many lines there have been.
func (j *coordinated) mark() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.lines)
}

func (j *coordinated) since(mark int) []stampedLine {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.lines[mark:])
}

// await waits for a line with the text, from a mark on. It returns the mark that follows, and the line's time.
func (j *coordinated) await(mark int, text string) (int, time.Time) {
	j.tb.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		for _, l := range j.since(mark) {
			if mark++; strings.Contains(l.text, text) {
				return mark, l.at
			}
		}
	}
	j.tb.Fatalf("no line has %q", text)
	return 0, time.Time{}
}

// matching returns the lines that begin with a text.
func (j *coordinated) matching(mark int, prefix string) (texts []string) {
	for _, l := range j.since(mark) {
		if strings.HasPrefix(l.text, prefix) {
			texts = append(texts, l.text)
		}
	}
	return texts
}

// awaitStatus waits until the coordinator's status passes a test.
func (j *coordinated) awaitStatus(ok func(*membership.Status) bool) (status *membership.Status) {
	j.tb.Helper()
	ctx, cancel := context.WithTimeout(j.tb.Context(), time.Minute)
	defer cancel()
	for ; status == nil || !ok(status); time.Sleep(5 * time.Millisecond) {
		require.NoError(j.tb, ctx.Err(), "%v", status)
		status, _ = membership.Ask(ctx, j.addr, j.secret)
	}
	return status
}

// working returns a test that a world of n is at work.
func working(n int) func(*membership.Status) bool {
	return func(s *membership.Status) bool {
		return s.State == "running" && len(s.Workers) == n && !slices.ContainsFunc(s.Workers, func(w membership.WorkerStatus) bool { return w.State != "working" })
	}
}

// finish ends a job of counters, whose tasks must all succeed, and checks that no step was committed twice.
func (j *coordinated) finish(tasks ...task) {
	j.tb.Helper()
	require.NoError(j.tb, os.WriteFile(j.stopFile, nil, 0o600))
	for _, t := range tasks {
		require.NoError(j.tb, t.wait(), "%v", t.Args)
	}
	seen := map[string]bool{}
	for _, line := range j.matching(0, "committed") {
		step := strings.Fields(line)[1]
		require.False(j.tb, seen[step], "step %s was committed twice", step)
		seen[step] = true
	}
}
