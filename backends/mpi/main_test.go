package mpi_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/mpi"
	"github.com/kolo-go/kolo/distributed"
)

const (
	// envLaunchers lists the installations to test, as MPIRUN or MPIRUN=LIBRARY, with commas between.
	envLaunchers = "KOLO_TEST_MPIRUN"
	// envRank marks this binary as one rank of a test.
	envRank = "KOLO_TEST_MPI_RANK"
	// envLogs is the directory in which each rank's test prints to a file.
	envLogs = "KOLO_TEST_MPI_LOGS"
)

var (
	isRank = os.Getenv(envRank) != ""
	inCI   = os.Getenv("CI") == "true"
)

// exit ends the process.
var exit = os.Exit

func TestMain(m *testing.M) {
	if isRank { // a launcher may cut into the lines that it forwards
		log, err := os.CreateTemp(os.Getenv(envLogs), "rank")
		if err != nil {
			panic(err)
		}
		os.Stdout = log
	}
	_ = flag.Set("test.parallel", "6") // the parallel tests mostly wait
	code := m.Run()
	if isRank && code == 0 && os.Getenv("KOLO_MPI_RETAIN") == "1" {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		if err := mpi.Finalize(ctx); err != nil {
			fmt.Println(err)
			code = 1
		}
		cancel()
	}
	exit(code)
}

// missing skips a test for want of a program. In CI that is a failure.
func missing(t *testing.T, what string) {
	t.Helper()
	if inCI {
		t.Fatalf("%s is not installed, and CI=true", what)
	}
	t.Skipf("%s is not installed", what)
}

// launcher is one installation of MPI.
type launcher struct {
	mpirun, library string
	openMPI, intel  bool
	kolo            string // if set, the program whose "run --mpi" starts mpirun
}

// waits marks a test whose ranks are mostly asleep, so that it runs beside others of its kind.
// The other tests poll, which is slow without cores of their own.
func waits(t *testing.T) {
	if !isRank {
		t.Parallel()
	}
}

// forEachLauncher runs a subtest for each installation.
func forEachLauncher(t *testing.T, test func(t *testing.T, l launcher)) {
	specs := []string{"mpirun.openmpi", "mpirun.mpich"}
	if list := os.Getenv(envLaunchers); list != "" {
		specs = strings.Split(list, ",")
	}
	for _, spec := range specs {
		t.Run(strings.ReplaceAll(strings.TrimPrefix(spec, "/"), "/", "_"), func(t *testing.T) { test(t, find(t, spec)) })
	}
}

var (
	installations = map[string]launcher{}
	finding       sync.Mutex
)

func find(t *testing.T, spec string) launcher {
	t.Helper()
	finding.Lock()
	defer finding.Unlock()
	l, known := installations[spec]
	if !known {
		l.mpirun, l.library, _ = strings.Cut(spec, "=")
		if _, err := exec.LookPath(l.mpirun); err != nil {
			missing(t, l.mpirun)
		}
		about, err := exec.CommandContext(t.Context(), l.mpirun, "--version").CombinedOutput()
		require.NoError(t, err, "%s", about)
		l.intel = strings.Contains(string(about), "Intel(R) MPI")
		l.openMPI = !l.intel && !strings.Contains(string(about), "HYDRA")
		installations[spec] = l
	}
	return l
}

// launch runs the launcher, with all traffic on loopback, and returns all that it printed.
func (l launcher) launch(t *testing.T, env []string, args ...string) (string, error) {
	flags := []string{"-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"}
	if l.openMPI {
		flags = []string{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none"}
	} else if l.intel {
		flags = []string{"-bootstrap", "fork", "-localhost", "127.0.0.1"}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	logs := t.TempDir()
	session, err := os.MkdirTemp("", "mpi") //nolint:usetesting // a short path, for Unix sockets
	require.NoError(t, err)
	defer os.RemoveAll(session) //nolint:errcheck // only litter
	cmd := exec.CommandContext(ctx, l.mpirun, append(flags, args...)...)
	if l.kolo != "" { // args begin with -n and its value
		run := []string{"run", "--mpi", "--mpirun", l.mpirun, "-H", "127.0.0.1:" + args[1], "--network-interface", "lo", "-np"}
		if !l.openMPI {
			run = slices.Insert(run, 2, "--mpi-args=-localhost 127.0.0.1")
		}
		cmd = exec.CommandContext(ctx, l.kolo, append(run, args[1:]...)...)
	}
	cmd.Env = slices.Concat(os.Environ(), []string{
		"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_odls_base_sigkill_timeout=0",
		"OMPI_MCA_oob_tcp_if_include=127.0.0.0/8", "PRTE_MCA_oob_tcp_if_include=127.0.0.0/8",
		"UCX_NET_DEVICES=lo", "UCX_TLS=self,sm", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo", "I_MPI_FABRICS=shm", "I_MPI_PIN=0",
		"KOLO_MPI_LIBRARY=" + l.library, "GORACE=atexit_sleep_ms=0", envLogs + "=" + logs,
		"TMPDIR=" + session, // Open MPIs that start together race to make and remove one folder
	}, env)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // lets it stop its ranks
	cmd.WaitDelay = 10 * time.Second
	out, err := cmd.CombinedOutput()
	files, _ := filepath.Glob(filepath.Join(logs, "*"))
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		out = append(out, text...)
	}
	return string(out), err
}

// topLevel returns the name of the test function that t is within.
func topLevel(t *testing.T) string {
	name, _, _ := strings.Cut(t.Name(), "/")
	return name
}

// self returns the launcher's arguments that run the current test function as n ranks.
func self(t *testing.T, n int, flags ...string) []string {
	program, err := filepath.Abs(os.Args[0])
	require.NoError(t, err)
	return append([]string{"-n", strconv.Itoa(n), program, "-test.v", "-test.run=^" + topLevel(t) + "$"}, flags...)
}

// passes counts the ranks on which a test passed.
func passes(out, name string) int {
	return len(regexp.MustCompile(`--- PASS: `+regexp.QuoteMeta(name)+` `).FindAllString(out, -1))
}

// run runs the current test function as n ranks, all of which must pass and end cleanly.
func (l launcher) run(t *testing.T, n int, env ...string) string {
	t.Helper()
	out, err := l.launch(t, append(env, envRank+"=1"), self(t, n)...)
	require.NoError(t, err, out)
	require.Equal(t, n, passes(out, topLevel(t)), out)
	return out
}

// onRanks runs body on n ranks under each launcher.
func onRanks(t *testing.T, n int, body func(), env ...string) {
	if isRank {
		body()
		return
	}
	forEachLauncher(t, func(t *testing.T, l launcher) { l.run(t, n, env...) })
}

const retained = "KOLO_MPI_RETAIN=1"

// start returns a world that is closed with the test.
func start(t *testing.T, opts ...distributed.Option) distributed.ComputationModel {
	t.Helper()
	m, err := distributed.Init(t.Context(), opts...)
	require.NoError(t, err)
	require.Equal(t, "mpi", m.Backend())
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	return m
}

// usable asserts that a model reduces, both within the check and by MPI's own call.
func usable(t *testing.T, m distributed.ComputationModel) {
	t.Helper()
	for _, n := range []int{1, 10_000} {
		xs := slices.Repeat([]float64{float64(m.Rank() + 1)}, n)
		require.NoError(t, distributed.AllReduce(context.WithoutCancel(t.Context()), m, xs, distributed.Sum))
		require.True(t, slices.Equal(xs, slices.Repeat([]float64{float64(m.WorldSize() * (m.WorldSize() + 1) / 2)}, n)))
	}
}
