package spawn

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/spawn/internal/output"
)

// An Option changes how a job runs.
type Option func(*config)

type config struct {
	count     func() (int, error)
	env       []func(rank int) []string
	sharedEnv []string // of WithEnv, whose settings the launcher obeys too
	stdin     *os.File
	output    output.Options
	bind      bool
	report    time.Duration
	graceSet  bool // by an option, and not by the environment
	grace     env.Grace
	signals   []os.Signal
	tracePath string

	hosts        []Host
	shell        []string
	copy         bool
	startTimeout *time.Duration // nil for the default
	node         *node
	mpi          *MPI
	customShell  bool
	coordinator  string // the address of the one whose job the ranks join, if any

	maxRespawns, maxRestarts int
	elastic                  *Elastic
}

// WithEnv adds variables, each "NAME=value", to the environment that every rank
// inherits. Of several values for one name the last counts. The launcher obeys
// Kolo's settings among them, such as KOLO_PORT_RANGE, as if it had inherited them too.
func WithEnv(vars ...string) Option {
	return func(c *config) {
		c.env, c.sharedEnv = append(c.env, func(int) []string { return vars }), append(c.sharedEnv, vars...)
	}
}

// WithRankEnv is [WithEnv] with variables of each rank's own. KOLO_HOST among
// them puts the rank on a pretend host.
func WithRankEnv(vars func(rank int) []string) Option {
	return func(c *config) {
		if vars != nil {
			c.env = append(c.env, vars)
		}
	}
}

// WithBackend makes distributed.Init in the ranks use a backend, by setting
// KOLO_BACKEND. The ranks' program must import it.
func WithBackend(name string) Option { return WithEnv("KOLO_BACKEND=" + name) }

// WithRankCount leaves the number of ranks to count, which is called as the job
// starts. Pass 0 as the number then. Package spawn/gpus has one for GPUs.
func WithRankCount(count func() (int, error)) Option { return func(c *config) { c.count = count } }

// WithStdin gives f to rank 0 as its standard input. By default no rank has any.
func WithStdin(f *os.File) Option { return func(c *config) { c.stdin = f } }

// WithOutput sends the ranks' lines to these writers instead of [os.Stdout] and
// [os.Stderr]. Writes never overlap, so one writer can serve as both. A nil
// writer discards. The launcher also tells on stderr of a lost host, a respawn, a restart
// and each change in an elastic job.
func WithOutput(stdout, stderr io.Writer) Option {
	return func(c *config) { c.output.Stdout, c.output.Stderr = stdout, stderr }
}

// WithTags says whether each line of output starts with its rank and stream, as
// in "[1]<stdout>:text". The default is true.
func WithTags(on bool) Option { return func(c *config) { c.output.Tags = on } }

// WithTimestamps says whether each line of output starts with the time, as in
// "Mon Jan  2 15:04:05 2006[1]<stdout>:text". The default is false.
func WithTimestamps(on bool) Option { return func(c *config) { c.output.Timestamps = on } }

// WithOutputDir also writes each rank's lines to the files rank.R/stdout and
// rank.R/stderr in dir, on this host. R is padded with zeros to the last rank's width.
func WithOutputDir(dir string) Option { return func(c *config) { c.output.Dir = dir } }

// WithBinding says whether each rank is confined to its share of the CPUs, on
// Linux, when there are at least as many CPUs as ranks. The default is true. The ranks
// of an elastic job are never bound.
func WithBinding(on bool) Option { return func(c *config) { c.bind = on } }

// WithReportPeriod sets how long, after a rank has failed, the others have to end
// by themselves before they get SIGTERM. The default is 3 s.
func WithReportPeriod(d time.Duration) Option { return func(c *config) { c.report = d } }

// WithGracePeriod sets how long ranks that were asked to stop have before they get
// SIGKILL. The default is KOLO_GRACE_PERIOD, or else 30 s when the job is stopped from
// outside, as by a signal or its context, and 5 s when it has failed.
func WithGracePeriod(d time.Duration) Option {
	return func(c *config) { c.grace, c.graceSet = env.Grace{Stopped: d, Ended: d}, true }
}

// WithSignals replaces [DefaultSignals] as those that this process catches, while
// the job runs, and forwards to the ranks. With none it catches none.
//
// SIGINT, SIGTERM, SIGHUP and SIGQUIT also end the job, with a [SignalError].
// SIGTSTP also suspends this process; list SIGCONT with it.
func WithSignals(signals ...os.Signal) Option { return func(c *config) { c.signals = signals } }

// DefaultSignals returns SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2 and, unless it
// is ignored as under nohup, SIGHUP.
func DefaultSignals() []os.Signal {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

func newConfig(opts []Option, prog program) (config, error) {
	c := config{
		output: output.Options{Stdout: os.Stdout, Stderr: os.Stderr, Tags: true}, bind: true,
		report: 3 * time.Second, signals: DefaultSignals(), shell: []string{"ssh"},
	}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	if prog.Task == nil { // a function's caller awaits the results of a whole job
		c.coordinator = c.findCoordinator()
	}
	var err error
	if !c.graceSet {
		c.grace, err = env.GracePeriod(c.launcherVars()...)
	}
	switch {
	case err != nil:
		return c, errs.Invalid("%w", err)
	case c.grace.Stopped < 0:
		return c, errs.Invalid("the grace period is negative: %v", c.grace.Stopped)
	case c.report < 0:
		return c, errs.Invalid("the report period is negative: %v", c.report)
	case slices.ContainsFunc(c.signals, func(s os.Signal) bool { _, ok := s.(syscall.Signal); return !ok }):
		return c, errs.Invalid("%v holds something other than a syscall.Signal", c.signals)
	}
	return c, cmp.Or(c.checkCoordinator(), c.checkHosts(), c.checkRecovery(), c.checkMPI())
}

// size returns the number of ranks of a job for which the caller passed n.
func (c config) size(n int) (_ int, err error) {
	if c.count != nil {
		if n != 0 {
			return 0, errs.Invalid("an option chooses the number of ranks, so pass 0 for it, not %d", n)
		}
		if n, err = c.count(); err != nil {
			return 0, fmt.Errorf("choosing the number of ranks: %w", err)
		}
	}
	if n < 1 || n > maxRanks {
		return 0, errs.Invalid("the number of ranks must be from 1 to %d, not %d", maxRanks, n)
	}
	return n, nil
}
