package spawn

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/codec"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/spawn/internal/executor"
	"github.com/kolo-go/kolo/spawn/internal/output"
	"github.com/kolo-go/kolo/spawn/internal/reaper"
	"github.com/kolo-go/kolo/spawn/internal/supervisor"
)

// hostState is the launcher's handle on a host where it runs ranks.
type hostState struct {
	executor.Executor
	cores   executor.Cores
	latest  map[int]int    // each rank's process
	streams sync.WaitGroup // of its ranks' output
}

// openHost begins to open a host. The supervisor hears when it is ready, or has failed.
func (j *job) openHost(a supervisor.Action) {
	h, remote := &hostState{latest: map[int]int{}}, a.Text
	notify := func(e executor.Event, err error) { j.post(func() { j.onHostEvent(a, e, err) }) }
	var err error
	switch {
	case remote != "" && !j.networked:
		err = fmt.Errorf("host %s cannot reach a job that began on loopback: have discovery list this host by its name", remote)
	case remote != "":
		j.dialer = cmp.Or(j.dialer, &executor.Dialer{
			Program: j.Program, Shell: j.shell, Copy: j.copy,
			StartTimeout: j.timeToStart(hostTimeout), PeerTimeout: j.settings.PeerTimeout,
		})
		h.Executor = j.dialer.Dial(remote, notify)
	case j.missing != nil:
		err = j.missing
	default:
		h.Executor, err = executor.Local(j.Program, inherited().forSelf().list(), notify)
	}
	if err != nil {
		h = nil
		j.onHostEvent(a, executor.Event{Event: reaper.Event{Kind: reaper.Ended}}, err)
	}
	j.executors = append(j.executors, h)
}

// onHostEvent passes on an event of the host that an action opened.
func (j *job) onHostEvent(open supervisor.Action, e executor.Event, err error) {
	switch e.Kind {
	case reaper.Ready:
		j.executors[open.Host].cores = e.Cores
		j.supervisor.HostReady(open.Host)
	case reaper.NotStarted:
		j.supervisor.Exited(j.processes[e.ID], supervisor.Exit{Err: &startError{cmp.Or(j.Path, j.Args[0]), e.Errno}, Status: supervisor.NoStatus})
	case reaper.Exited:
		j.supervisor.Exited(j.processes[e.ID], j.readExit(e))
	case reaper.Gone:
		j.supervisor.Gone(j.processes[e.ID])
	case reaper.Ended:
		if errors.Is(err, exec.ErrNotFound) && open.Text != "" {
			err = &startError{"", err}
		}
		_, lacksProgram := errors.AsType[*startError](err)
		j.supervisor.HostEnded(open.Host, err, lacksProgram)
	}
}

// readExit combines a process's status with its report, if it ran a function.
func (j *job) readExit(e executor.Event) supervisor.Exit {
	status := exitError(e.Status)
	exit := supervisor.Exit{Status: status.Code}
	if status.Code != 0 {
		exit.Err = status
	}
	if j.Task != nil {
		rep, bad := codec.Unmarshal[report](e.Report)
		exit.Value, exit.Err = rep.Value, cmp.Or(rep.Err.Unpack(), exit.Err)
		if bad != nil && exit.Err == nil {
			exit.Err = errors.New("the process exited with status 0 before its function returned")
		}
	}
	if j.mpi != nil {
		exit.Err = j.blameUnderMPI(exit.Err)
		return exit
	}
	_, lostPeer := errors.AsType[*distributed.PeerError](exit.Err)
	exit.Lost = j.reportedLoss(j.processes[e.ID], exit.Err)
	exit.Bystander = lostPeer || exit.Lost != nil
	return exit
}

func (j *job) performOn(h *hostState, a supervisor.Action) {
	switch a.Kind {
	case supervisor.Start:
		if err := j.start(h, a); err != nil {
			j.supervisor.StartFailed(a.Rank.ID, err)
		}
	case supervisor.KillRank:
		h.Signal(h.latest[a.Rank.ID], syscall.SIGKILL)
	case supervisor.SignalAll:
		h.Signal(reaper.All, a.Signal)
	case supervisor.Kill:
		h.Kill()
	case supervisor.Release:
		j.executors[a.Host] = nil
		j.out.After(&h.streams, func() { _ = h.Close() })
	}
}

// start asks a host for a rank's process, and connects its output.
func (j *job) start(h *hostState, a supervisor.Action) error {
	r, vars := a.Rank, environment(maps.Clone(a.Rank.Env))
	p := executor.Process{ID: len(j.processes)}
	vars[env.LauncherVar], vars[env.RendezvousVar], vars[restartsVar] = "kolo", j.group.Addr, strconv.Itoa(j.Restarts)
	if j.mpi != nil { // mpirun describes and binds the ranks itself
		vars[env.SecretFileVar] = j.filed.path
	} else {
		vars[env.SecretVar] = j.secret
		vars.describe(r, env.Membership{Mode: j.mode, Attempt: a.Attempt})
		share := shareOf(h.cores, a.Share, a.Sharers)
		vars.limitProcs(share.Procs)
		if j.bind {
			p.CPUs = share.CPUs
		}
	}
	if j.Guests {
		vars.forCoordinator()
	} else {
		delete(vars, env.CoordinatorVar) // a command that the rank starts must not join that job either
	}
	if j.Task != nil {
		vars.forSelf()[workerMarker] = "1"
	}
	p.Env = vars.list()
	var stdin *os.File
	if r.ID == 0 && a.Attempt == 0 {
		stdin = j.stdin
	}
	j.processes, h.latest[r.ID] = append(j.processes, r.ID), p.ID
	err := j.out.Attach(output.Rank{
		ID: r.ID, Size: r.Size, Append: j.Restarts > 0 || a.Attempt > 0, Streams: &h.streams,
		Start: func() (_, _ io.ReadCloser, _ error) { return h.Start(p, stdin) },
	})
	if err == nil && j.mode != env.Fixed {
		j.members.Started(r.ID)
	}
	return err
}

// closeHosts reports output that was lost with a host.
func (j *job) closeHosts() error {
	lost := make([]error, len(j.executors))
	var closing sync.WaitGroup
	for i, h := range j.executors {
		if h != nil {
			closing.Go(func() { lost[i] = h.Close() })
		}
	}
	closing.Wait()
	return errors.Join(lost...)
}
