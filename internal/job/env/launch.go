package env

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/kolo-go/kolo/distributed/driver"
)

// Launch is the job that this process belongs to, and how that is known.
type Launch struct {
	driver.Job
	Membership
	Hints        Hints
	SizeVariable string // the variable that gave the size

	Traced bool // Kolo's launcher collects a trace, at the rendezvous

	// Unsized is set if a variable tells of other processes, but none gives the job's size.
	// It is the error for a backend that does not find them either.
	Unsized error
}

// Hints are what a launcher tells beyond rank and size, from which ranks work out where to meet.
// They grow with each launcher, so they stay out of the public API. Each may be unknown.
type Hints struct {
	SpansHosts         bool   // whether some are known to run elsewhere, though this one meets them over loopback
	OneHost            bool   // whether all ranks run on this host
	Key                string // tells the job from others that run at the same time; not secret
	Master, MasterPort string // rank 0's host, and a port that is free there
	SlurmNode          string // Slurm's name for the step's first node
	FirstOnSlurmNode   bool   // whether this is the first task there, which need not be rank 0
	Store              string // the host:port of horovodrun's key-value store
	PMI                int    // the descriptor of the launcher's PMI socket
	Generation         uint64 // of the round that assigned the rank, if the membership can change
	Advice             string // what to check if the ranks do not meet

	// SecretErr says why the job's secret could not be read, or was refused.
	// It is an error only for a backend that needs the secret.
	SecretErr error
}

// RunAlone ends the errors of a process that may not be meant to join the others.
const RunAlone = "to run this process alone, set " + RankVar + "=0 " + WorldSizeVar + "=1"

// Launched describes the launcher that started this process. With none, the
// process is rank 0 of 1. It leaves KOLO_SECRET_FILE to [Secret].
func Launched() (Launch, error) {
	l := Launch{Job: driver.Job{
		Size:       1,
		Rendezvous: value(RendezvousVar),
		Hosted:     hosted(),
		Secret:     value(SecretVar),
	}}
	l.Traced = l.Hosted && value(TracedVar) != ""
	l.Hints = masterHints()
	known, err := pickLauncher()
	if err == nil {
		l.Membership, err = ReadMembership()
	}
	switch {
	case err != nil:
	case known == nil:
		err = lostInExec()
	case known.sized() && known.rank != "":
		err = known.read(&l)
	default:
		l.MPI, l.Unsized = known.mpi, known.unsized()
	}
	l.Host = cmp.Or(value(HostVar), l.Host, Host())
	return l, err
}

// Alone returns an error if the environment says that this process is one of many.
func Alone() error {
	if addr := Coordinator(); addr != "" {
		return fmt.Errorf("%s=%s makes this process one of many; unset it to run the process alone", CoordinatorVar, addr)
	}
	l, err := Launched()
	if err == nil && (l.Size > 1 || l.Mode == Elastic) {
		return fmt.Errorf("%s started this process as one of many (%s=%s); %s", l.Launcher, l.SizeVariable, value(l.SizeVariable), RunAlone)
	}
	return cmp.Or(err, l.Unsized)
}

// hosted reports whether Kolo's launcher started this process as a rank. A rank's child is not
// hosted, and neither is a process whose script has set KOLO_WORLD_SIZE=1 to run it alone.
// The latter shows in HOROVOD_SIZE, which the launcher sets to the same number.
func hosted() bool {
	toldAlone := number(WorldSizeVar) == 1 && number("HOROVOD_SIZE") > 1
	return value(LauncherVar) == "kolo" && !toldAlone && !launchers[0].isInherited()
}

// applies reports whether the launcher's marker and unless allow it.
func (k *launcher) applies() bool {
	return (k.marker == "" || value(k.marker) != "") && value(k.unless) == ""
}

func (k *launcher) sized() bool { return value(k.size) != "" }

func (k *launcher) parseSize(text string) (int, error) {
	if k.count != nil {
		return k.count(text), nil
	}
	return parseCount(text)
}

// signOfOthers returns the variable, with its value, which shows that there are other processes, or "".
func (k *launcher) signOfOthers() string {
	name := ""
	switch size, _ := k.parseSize(value(k.size)); { // a malformed size counts as 0
	case size > 1:
		name = k.size
	case number(k.rank) > k.firstRank:
		name = k.rank
	case k.size == "" && number(k.localSize) > 1:
		name = k.localSize
	default:
		return ""
	}
	return fmt.Sprintf("%s=%.60s", name, value(name))
}

// unsized returns the error for a process that is one of many, of a world that the variables do not give.
func (k *launcher) unsized() error {
	sign := k.signOfOthers()
	if sign == "" {
		return nil
	}
	cure := "set RANK and WORLD_SIZE"
	switch {
	case k.size == "":
		cure = "set WORLD_SIZE to their number"
	case k.rank != "":
		cure = "set " + k.size
	}
	if k.describe == nil {
		cure += ", and give a place to meet (" + RendezvousVar + ")"
	}
	if k.mpi {
		cure = "use the mpi backend with the launcher's own library, or " + cure
	}
	return errNoWorld(fmt.Sprintf("%s, from %s,", sign, k.name), cure)
}

func errNoWorld(sign, cure string) error {
	return fmt.Errorf("%s says that this process is one of many, but not which world they form: "+
		"to join the others, %s; %s", sign, cure, RunAlone)
}

// read fills in l from the variables of a launcher that gives both a rank and a size.
func (k *launcher) read(l *Launch) error {
	l.Launcher, l.SizeVariable, l.MPI = k.name, k.size, k.mpi
	var local int
	l.Rank = k.firstRank
	err := errors.Join(read(k.size, &l.Size, k.parseSize), read(k.rank, &l.Rank, parseCount), read(k.localSize, &local, parseCount))
	l.Rank -= k.firstRank
	switch {
	case err != nil:
		return err
	case value(k.rank) == "" && l.Size != 1:
		return fmt.Errorf("%s=%s is set but %s is not: give each process its own; %s", k.size, value(k.size), k.rank, RunAlone)
	case l.Rank < 0:
		return fmt.Errorf("%s=%s is below %d", k.rank, value(k.rank), k.firstRank)
	case l.Mode == Elastic: // the rank is only an id, and other hosts may follow
		return nil
	case l.Rank >= l.Size:
		return fmt.Errorf("%s=%s is not below %s=%s", k.rank, value(k.rank), k.size, value(k.size))
	}
	h := &l.Hints
	h.OneHost = local == l.Size
	if k.mpi {
		h.Key = key(k.id...)
	}
	if k.describe != nil {
		return k.describe(l)
	}
	if k.localSize != "" && k.mpi {
		dropLoopbackMaster(h)
	}
	k.readMaster(h)
	nameKubeflowsMaster(l)
	if k.byHand {
		h.Advice = adviseByHand(l)
	}
	return nil
}

// readMaster takes rank 0's host and port from the launcher, where MASTER_ADDR and MASTER_PORT do not say better.
func (k *launcher) readMaster(h *Hints) {
	hosts := names(value(k.master))
	if len(hosts) == 0 {
		return
	}
	dropLoopbackMaster(h)
	h.Master, h.MasterPort = cmp.Or(h.Master, hosts[0]), cmp.Or(h.MasterPort, value(k.port))
	if h.MasterPort == "" {
		h.Key = strings.TrimSpace(k.name + " at " + hosts[0] + " " + key(k.id...))
	}
}

// key joins the variables that tell a job from others.
func key(names ...string) string { return joinVariables(Getenv, names) }

// joinVariables returns those of the named variables that are set, each as NAME=value, with spaces between.
func joinVariables(get func(string) string, names []string) (text string) {
	for _, name := range names {
		if v := strings.TrimSpace(get(name)); v != "" {
			text += name + "=" + v + " "
		}
	}
	return strings.TrimSpace(text)
}

// Host returns the name under which this process's host counts as a node. vars is as for [Read].
func Host(vars ...string) string {
	name, _ := os.Hostname() // an error leaves it empty
	return cmp.Or(valueIn(vars, HostVar), name, "localhost")
}
