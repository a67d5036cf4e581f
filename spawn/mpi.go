package spawn

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/hostlist"
	"github.com/kolo-go/kolo/spawn/internal/executor"
	"github.com/kolo-go/kolo/spawn/internal/mpirun"
	"github.com/kolo-go/kolo/spawn/internal/output"
	"github.com/kolo-go/kolo/spawn/internal/supervisor"
)

// MPI says how mpirun starts the ranks of a job.
type MPI struct {
	Launcher    string   // the mpirun of Open MPI or of MPICH; empty for "mpirun"
	Args        []string // more arguments for it
	BindingArgs []string // those that bind ranks to CPUs; if nil, ranks are not bound
	Interfaces  string   // the network interfaces that MPI may use, with commas between

	OnStart func(argv []string) // if not nil, it gets mpirun's command line before each run
}

// WithMPI has [Command] start the ranks through mpirun, which it supervises as the job's
// only process. The hosts, variables, remote shell, tags, timestamps and output directory
// of the other options are passed on to mpirun. The job's error wraps mpirun's [*ExitError].
//
// mpirun sends variables in the clear, so ranks that need the job's secret read it from a file:
// the one that KOLO_SECRET_FILE names, or else one that the job keeps in the home directory.
//
// The job can restart. It cannot respawn ranks, be elastic, have a launcher on each
// node, copy its program, give ranks different variables, or run a [Func].
func WithMPI(m MPI) Option { return func(c *config) { c.mpi = &m } }

func (c config) checkMPI() error {
	if c.mpi != nil && (c.maxRespawns > 0 || c.elastic != nil || c.hasPeers() || c.copy) {
		return errs.Invalid("mpirun cannot go with respawns, an elastic job, a launcher on each node or a copy of the program")
	}
	return nil
}

// outerJobVar matches the variables of a job that the launcher itself runs in, which mpirun's ranks would take for theirs.
const outerJobVar = `^(KOLO_(LAUNCHER|RENDEZVOUS|COORDINATOR)|HOROVOD_(SIZE|HOSTNAME|SECRET_KEY)|` +
	`(KOLO_|HOROVOD_)?(RANK|WORLD_SIZE|(LOCAL|CROSS)_(RANK|SIZE)|RESTART_COUNT|RESPAWN_COUNT|MEMBERSHIP))$`

// planMPI plans mpirun as the only process. The job still serves a rendezvous, so that
// programs on the tcp backend need no set-up on hosts that share a home directory.
func (p *plan) planMPI(ctx context.Context, n int) error {
	if p.Task != nil {
		return errs.Invalid("mpirun cannot run a registered function: use Command")
	}
	given := p.optionEnv(0)
	for rank := 1; rank < n; rank++ {
		if !maps.Equal(given, p.optionEnv(rank)) {
			return errs.Invalid("mpirun cannot give ranks different variables")
		}
	}
	launcher, err := mpirun.Find(ctx, cmp.Or(p.mpi.Launcher, "mpirun"))
	if err != nil {
		return err
	}
	hosts, err := p.usedHosts(n)
	if err := cmp.Or(err, p.settingsErr, p.addRanks(hostlist.Host{Slots: 1})); err != nil {
		return err
	}
	hosts[0].Name = cmp.Or(hosts[0].Name, "localhost")
	p.networked = slices.ContainsFunc(hosts, p.isRemote)

	// mpirun's status does not tell that the command is missing, which no restart would mend.
	_, notHere := exec.LookPath("./" + p.Args[0]) // mpirun looks there too
	if p.missing != nil && notHere != nil && slices.ContainsFunc(hosts, func(h hostlist.Host) bool { return !p.isRemote(h) }) {
		p.MaxRestarts = 0
	}

	vars, outer := p.ranks[0].Env, regexp.MustCompile(outerJobVar)
	maps.DeleteFunc(vars, func(name, _ string) bool { return outer.MatchString(name) })
	vars[env.LauncherVar], vars[env.RendezvousVar], vars[env.SecretFileVar], vars[restartsVar] = "", "", "", "" // set as it starts
	// Hydra sends other hosts all of its environment, whatever it is told to forward. An empty value also overrides a login's.
	vars[env.SecretVar] = ""
	m := mpirun.Job{
		Hosts: hosts, Command: p.Args, Env: vars, Args: p.mpi.Args, BindingArgs: p.mpi.BindingArgs,
		Tags: p.output.Tags, Timestamps: p.output.Timestamps, OutputDir: p.output.Dir, Interfaces: p.mpi.Interfaces,
		Forward: func(name string) bool {
			_, ok := given[name]
			return ok || name == env.SecretFileVar || !executor.StaysBehind(name)
		},
	}
	if p.customShell {
		m.Shell = p.shell
	}
	if m.OutputDir != "" && p.Restarts > 0 { // mpirun would overwrite the files that tell of the failure
		m.OutputDir = filepath.Join(m.OutputDir, fmt.Sprint("restart.", p.Restarts))
	}
	argv, err := launcher.CommandLine(m)
	if err != nil {
		return errs.Invalid("%w", err)
	}
	if p.mpi.OnStart != nil {
		p.mpi.OnStart(argv)
	}
	p.program = program{Program: executor.Program{Path: launcher.Path, Args: argv}}
	p.output = output.Options{Stdout: p.output.Stdout, Stderr: p.output.Stderr, Raw: true}
	p.MPIRun = &supervisor.MPIRun{StopSignal: launcher.StopSignal, Repeat: launcher.OpenMPI}
	p.Blame = func(_ int, _ string, err error) error { return blameMPIRun(err) }
	return nil
}
