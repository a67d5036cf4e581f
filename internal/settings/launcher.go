package settings

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/hint"
	"github.com/kolo-go/kolo/internal/netaddr"
)

// Launch is the job that this process belongs to, and how that is known.
type Launch struct {
	driver.Job
	Membership
	SizeVariable string // the variable that gave the size
}

type launcher struct {
	name                  string
	rank, size, localSize string
	marker                string                  // if not empty, a variable that must be set too
	byHand                bool                    // a job script may have set the variables
	describe              func(*driver.Job) error // adds what else the launcher tells
}

// launchers is in order of precedence: one that is usually started by another
// comes before it. docs/launching.md gives the rules.
var launchers = []launcher{
	{name: "kolo", rank: EnvRank, size: EnvWorldSize, localSize: EnvLocalSize},
	{
		name: "horovodrun", rank: "HOROVOD_RANK", size: "HOROVOD_SIZE", localSize: "HOROVOD_LOCAL_SIZE",
		marker: "HOROVOD_GLOO_RENDEZVOUS_ADDR", describe: describeHorovodrun,
	},
	{
		name: "torchrun", rank: "RANK", size: "WORLD_SIZE", localSize: "LOCAL_WORLD_SIZE",
		marker: "TORCHELASTIC_RUN_ID", describe: describeTorchrun,
	},
	{name: "the environment", rank: "HOROVOD_RANK", size: "HOROVOD_SIZE", localSize: "HOROVOD_LOCAL_SIZE", byHand: true},
	{name: "the environment", rank: "RANK", size: "WORLD_SIZE", localSize: "LOCAL_WORLD_SIZE", byHand: true},
	{
		name: "Open MPI's mpirun", rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", localSize: "OMPI_COMM_WORLD_LOCAL_SIZE",
		describe: describeOpenMPI,
	},
	{name: "MPICH's mpirun", rank: "PMI_RANK", size: "PMI_SIZE", localSize: "MPI_LOCALNRANKS", describe: describePMI},
	// An sbatch script has SLURM_NTASKS too, yet is one process: only a step counts.
	{name: "srun", rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", describe: describeSrun},
}

// Launched describes the launcher that started this process. With none, the
// process is rank 0 of 1. It leaves KOLO_SECRET_FILE to [Secret].
func Launched() (Launch, error) {
	l := Launch{Job: driver.Job{
		Size:       1,
		Rendezvous: value(EnvRendezvous),
		Hosted:     value(EnvLauncher) == "kolo",
		Secret:     value(EnvSecret),
		Hints:      hint.Set{Master: strings.Trim(value("MASTER_ADDR"), "[]"), MasterPort: value("MASTER_PORT")},
	}}
	known, err := pickLauncher()
	if err == nil {
		l.Membership, err = ReadMembership()
	}
	if known != nil && err == nil {
		err = known.read(&l)
	}
	l.Host = cmp.Or(value(EnvHost), l.Host, Host())
	return l, err
}

// pickLauncher returns the launcher whose variables count, or nil.
func pickLauncher() (*launcher, error) {
	found := slices.DeleteFunc(slices.Clone(launchers), func(l launcher) bool {
		return value(l.size) == "" || l.marker != "" && value(l.marker) == ""
	})
	if len(found) == 0 {
		if value(EnvRank) != "" {
			return nil, fmt.Errorf("%s is set but %s is not", EnvRank, EnvWorldSize)
		}
		return nil, nil
	}
	first := &found[0]
	i := slices.IndexFunc(found, func(l launcher) bool { return !l.byHand })
	switch {
	case i == 0:
		return first, first.agreeWithLoneRank()
	case i < 0:
		last := found[len(found)-1]
		return first, cmp.Or(agree(first.size, last.size), agree(first.rank, last.rank))
	}
	outer := &found[i]
	// A launcher that is not known here may run within one task, or within each.
	if size := number(outer.size); number(first.size) > size && (size == 1 || first.nested()) {
		return first, nil
	}
	return outer, cmp.Or(agree(first.size, outer.size), agree(first.rank, outer.rank))
}

// nested reports whether variables that were set by hand number ranks within a host too.
func (k *launcher) nested() bool {
	return value(strings.TrimSuffix(k.rank, "RANK")+"LOCAL_RANK") != ""
}

// agreeWithLoneRank checks a RANK that a script has set without WORLD_SIZE.
func (k *launcher) agreeWithLoneRank() error {
	if k.describe == nil || k.marker != "" || number(k.size) == 1 {
		return nil
	}
	return agree("RANK", k.rank)
}

func agree(byHand, launchers string) error {
	if value(byHand) == "" || value(launchers) == "" || number(byHand) == number(launchers) {
		return nil
	}
	return fmt.Errorf("%s=%s conflicts with %s=%s: unset %[1]s, or set it in each task", byHand, value(byHand), launchers, value(launchers))
}

// number returns a variable's value, or -1 if that is no count.
func number(name string) int {
	n := -1
	_ = read(name, &n, parseCount) // whoever uses the variable reports it
	return n
}

func (k *launcher) read(l *Launch) error {
	l.Launcher, l.SizeVariable = k.name, k.size
	rank := k.rank
	if k.byHand && value(rank) == "" && value("JOB_COMPLETION_INDEX") != "" { // an Indexed Job of Kubernetes
		rank = "JOB_COMPLETION_INDEX"
	}
	var local int
	err := errors.Join(read(k.size, &l.Size, parseCount), read(rank, &l.Rank, parseCount), read(k.localSize, &local, parseCount))
	switch {
	case err != nil:
		return err
	case value(rank) == "" && l.Size != 1:
		return fmt.Errorf("%s=%d is set but %s is not", k.size, l.Size, rank)
	case l.Mode == Elastic: // the rank is only an id, and other hosts may follow
		return nil
	case l.Rank >= l.Size:
		return fmt.Errorf("%s=%d is not below %s=%d", rank, l.Rank, k.size, l.Size)
	}
	l.Hints.OneHost = local == l.Size
	if k.describe == nil {
		return nil
	}
	return k.describe(&l.Job)
}

// key joins the variables that tell a job from others.
func key(names ...string) (key string) {
	for _, name := range names {
		if v := value(name); v != "" {
			key += name + "=" + v + " "
		}
	}
	return strings.TrimSpace(key)
}

func describeHorovodrun(job *driver.Job) error {
	addr := net.JoinHostPort(value("HOROVOD_GLOO_RENDEZVOUS_ADDR"), value("HOROVOD_GLOO_RENDEZVOUS_PORT"))
	if _, _, err := netaddr.SplitPort(addr); err != nil {
		return fmt.Errorf("HOROVOD_GLOO_RENDEZVOUS_ADDR and HOROVOD_GLOO_RENDEZVOUS_PORT: %w", err)
	}
	job.Hints.Store, job.Hints.Key, job.Host = addr, key("HOROVOD_GLOO_RENDEZVOUS_PORT"), value("HOROVOD_HOSTNAME")
	job.Hints.Master, job.Hints.MasterPort = "", ""
	return nil
}

func describeTorchrun(job *driver.Job) error {
	// The count of restarts may differ between hosts, and the ranks of an earlier try are dead.
	job.Hints.Key = key("TORCHELASTIC_RUN_ID", "MASTER_PORT")
	if strings.EqualFold(value("TORCHELASTIC_USE_AGENT_STORE"), "true") {
		job.Hints.MasterPort = "" // torchrun's own store has it
	}
	return nil
}

func describeOpenMPI(job *driver.Job) error {
	// Open MPI 4's namespace has only 16 bits of chance, but its key for transports is random.
	job.MPI, job.Hints.Key = true, key("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports")
	dropLoopbackMaster(&job.Hints)
	return nil
}

// dropLoopbackMaster ignores a script's default in a job of several hosts, each of which would take it for itself.
func dropLoopbackMaster(h *hint.Set) {
	if !h.OneHost && netaddr.IsLoopback(h.Master) {
		h.Master = ""
	}
}

func describePMI(job *driver.Job) error {
	job.MPI = true
	if err := read("PMI_FD", &job.Hints.PMI, parseCount); err != nil {
		return err
	}
	if value("MPI_LOCALNRANKS") == "" && number("SLURM_STEP_NUM_TASKS") == job.Size && number("SLURM_PROCID") == job.Rank {
		job.Launcher = "srun" // with --mpi=pmi2
		return describeSrun(job)
	}
	return nil
}

// Host returns the name under which this process's host counts as a node.
func Host() string {
	name, _ := os.Hostname() // an error leaves it empty
	return cmp.Or(value(EnvHost), name, "localhost")
}
