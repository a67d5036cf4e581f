package main

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// asKolo makes the test binary act as the command.
const asKolo = "TEST_AS_KOLO"

func TestMain(m *testing.M) {
	if os.Getenv(asKolo) != "" {
		switch {
		case len(os.Args) == 2 && os.Args[1] == asHorovodRank:
			horovodRank()
		case len(os.Args) == 3 && os.Args[1] == asAccidentRank:
			accidentRank(os.Args[2])
		case len(os.Args) == 3 && os.Args[1] == asSummingWorker:
			summingWorker(os.Args[2])
		}
		main()
		os.Exit(0)
	}
	// Children would inherit an ignored signal, as under nohup, but not a caught one.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	// The tests mostly wait for other processes, so more of them run than there are CPUs.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	// The tests pass their own lists of GPUs.
	if err := errors.Join(os.Unsetenv("CUDA_VISIBLE_DEVICES"), os.Unsetenv("VISIBLE_DEVICES")); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// launcher is a kolo process. It and all its descendants hold a pipe as
// descriptor 9, which ends when the last of them has gone.
type launcher struct {
	*exec.Cmd
	t              *testing.T
	pipe           *bufio.Reader
	stdout, stderr bytes.Buffer
}

func newLauncher(t *testing.T, args ...string) *launcher {
	l := &launcher{Cmd: exec.CommandContext(t.Context(), os.Args[0], args...), t: t}
	l.Env = append(os.Environ(), asKolo+"=1", "KOLO_HOST=node", "GORACE=atexit_sleep_ms=0")
	l.Stdout, l.Stderr = &l.stdout, &l.stderr
	l.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return l
}

func launchScript(t *testing.T, flags, script string) *launcher {
	return newLauncher(t, append(strings.Fields("run "+flags), "sh", "-c", script)...)
}

func (l *launcher) start() *launcher {
	r, w, err := os.Pipe()
	require.NoError(l.t, err)
	l.t.Cleanup(func() { _ = r.Close() })
	require.NoError(l.t, r.SetReadDeadline(time.Now().Add(time.Minute)))
	l.pipe, l.ExtraFiles = bufio.NewReader(r), []*os.File{9 - 3: w}
	require.NoError(l.t, l.Start())
	require.NoError(l.t, w.Close())
	return l
}

// await reads n lines that ranks write to descriptor 9.
func (l *launcher) await(n int, want string) {
	for range n {
		line, err := l.pipe.ReadString('\n')
		require.NoError(l.t, err)
		require.Equal(l.t, want+"\n", line)
	}
}

// signal goes to the launcher's group, as from a terminal.
func (l *launcher) signal(sig syscall.Signal) {
	require.NoError(l.t, syscall.Kill(-l.Process.Pid, sig))
}

// finish returns the exit status, once nothing is left of the job.
func (l *launcher) finish() int {
	_, err := io.Copy(io.Discard, l.pipe)
	require.NoError(l.t, err, "a process was left behind")
	_ = l.Wait()
	return l.ProcessState.ExitCode()
}

// idle waits for signals in a shell, which runs traps only between commands.
const idle = `echo ready >&9; while :; do sleep 0.05; done`

func TestRunPassesArgumentsAndInput(t *testing.T) {
	t.Parallel()
	l := newLauncher(t, "run", "-np", "1", "echo", "--", "-np", "", " a  $b ", "--help", "\xff").start()
	assert.Zero(t, l.finish())
	assert.Equal(t, "[0]<stdout>:-- -np   a  $b  --help \xff\n", l.stdout.String())

	l = launchScript(t, "-np 3 --no-tag", `sed "s/^/$KOLO_RANK /"`)
	l.Stdin = strings.NewReader("input\n")
	assert.Zero(t, l.start().finish())
	assert.Equal(t, "0 input\n", l.stdout.String())
}

func TestUsage(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		args, says string
		code       int
	}{
		{"--version", "kolo version ", 0},
		{"walk", `no command "walk"`, 2},
		{"run true", "num-proc", 2},
		{"run -np 2", "no command to run", 2},
		{"run -np 0 true", "not 0", 2},
		{"run -np two true", `"two"`, 2},
		{"run -np 2 --no-tags true", "no-tags", 2},
		{"coordinator --listen :0 --min-np 1", "max-np", 2},
		{"coordinator --listen 29400 --min-np 1 --max-np 1", "--listen: address 29400: missing port", 2},
		{"coordinator --listen 127.0.0.1:0 --min-np 3 --max-np 2", "must be in order", 2},
		{"coordinator --listen 127.0.0.1:0 --min-np 1 --max-np 2 ./train", "starts no program", 2},
		{"coordinator --listen 127.0.0.1:0 --min-np 1 --max-np 2 --elastic-timeout 0", "positive number", 2},
		{"coordinator --listen 127.0.0.1:0 --min-np 1 --max-np 2", "secret is not set", 2},
		{"status --coordinator nowhere", "the coordinator's address", 2},
		{"run -np 2 no-such-program", `cannot start "no-such-program"`, 127},
	} {
		l := newLauncher(t, strings.Fields(c.args)...).start()
		assert.Equal(t, c.code, l.finish(), c.args)
		assert.Contains(t, l.stdout.String()+l.stderr.String(), c.says)
	}
}

func TestLastLineNamesFirstFailure(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		action, says string
		code         int
	}{
		{"exit 7", "exit status 7", 7},
		{"kill -9 $$", "killed by SIGKILL (status 137)", 137},
	} {
		script := fmt.Sprintf(`echo noise >&2; [ $KOLO_RANK = 1 ] && %s; sleep 1000`, c.action)
		l := launchScript(t, "-np 3 --report-period 10ms", script).start()
		assert.Equal(t, c.code, l.finish())
		assert.True(t, strings.HasSuffix(l.stderr.String(), "noise\nkolo: rank 1 on node failed: "+c.says+"\n"), l.stderr.String())
	}
}

func TestNothingIsLeftAfterASignal(t *testing.T) {
	t.Parallel()
	const script = `sleep 1000 & sh -c 'trap "" INT TERM HUP; echo ready >&9; sleep 1000; :'; :`
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			l := launchScript(t, "-np 3 --grace-period 50ms", script).start()
			l.await(3, "ready")
			l.signal(sig)
			if code := l.finish(); sig != syscall.SIGKILL {
				assert.Equal(t, 128+int(sig), code)
				assert.Contains(t, l.stderr.String(), "kolo: the job was stopped by SIG")
			}

			// Before and while the ranks start.
			for _, delay := range []time.Duration{0, 2, 5, 10, 20, 40} {
				l := launchScript(t, "-np 16 --grace-period 10ms", script).start()
				time.Sleep(delay * time.Millisecond)
				l.signal(sig)
				assert.NotZero(t, l.finish())
			}
		})
	}
}

func TestNothingIsLeftAfterAKillWhileStopping(t *testing.T) {
	t.Parallel()
	for _, second := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		l := launchScript(t, "-np 2 --grace-period 1h", `trap 'echo asked >&9' INT; `+idle).start()
		l.await(2, "ready")
		l.signal(syscall.SIGINT)
		l.await(2, "asked")
		time.Sleep(300 * time.Millisecond) // a quicker second SIGINT is taken for a copy of the first
		l.signal(second)
		assert.NotZero(t, l.finish())
	}
}

func TestNothingIsLeftOfANestedJob(t *testing.T) {
	t.Parallel()
	l := newLauncher(t, "run", "-np", "2", os.Args[0], "run", "-np", "2", "sh", "-c", idle).start()
	l.await(4, "ready")
	l.signal(syscall.SIGKILL)
	assert.NotZero(t, l.finish())
}

// The outer shell dies of SIGTERM at once, and its child still gets to save.
func TestGracePeriodCoversChildrenOfAShell(t *testing.T) {
	t.Parallel()
	l := launchScript(t, "-np 2", `sh -c 'trap "sleep 0.4; echo saved; exit" TERM; `+idle+`'; :`)
	l.Env = append(l.Env, "KOLO_GRACE_PERIOD=1h")
	l.start().await(2, "ready")
	l.signal(syscall.SIGTERM)
	assert.Equal(t, 143, l.finish())
	assert.ElementsMatch(t, []string{"[0]<stdout>:saved", "[1]<stdout>:saved"}, strings.Fields(l.stdout.String()))
}

func TestOtherSignalsAreForwardedAndStopNothing(t *testing.T) {
	t.Parallel()
	l := launchScript(t, "-np 2 --grace-period 0", `trap 'echo usr1 >&9' USR1; trap 'echo cont >&9' CONT; trap 'exit 0' USR2; `+idle).start()
	l.await(2, "ready")
	l.signal(syscall.SIGUSR1)
	l.await(2, "usr1")

	l.signal(syscall.SIGTSTP)
	var status syscall.WaitStatus
	_, err := syscall.Wait4(l.Process.Pid, &status, syscall.WUNTRACED, nil)
	require.NoError(t, err)
	require.False(t, status.Exited())
	l.signal(syscall.SIGCONT)
	l.await(2, "cont")

	l.signal(syscall.SIGUSR2)
	assert.Zero(t, l.finish())
}

func TestClosedOrBlockedOutputLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, closed := range []bool{true, false} {
		r, w, err := os.Pipe()
		require.NoError(t, err)
		l := launchScript(t, "-np 2", `yes`)
		l.Stdout, l.Stderr = w, w
		l.start()
		require.NoError(t, w.Close())
		_, err = r.Read(make([]byte, 1))
		require.NoError(t, err)
		if closed {
			require.NoError(t, r.Close())
			assert.NotZero(t, l.finish())
		} else {
			l.signal(syscall.SIGTERM)
			assert.Equal(t, 143, l.finish())
			require.NoError(t, r.Close())
		}
	}
}
