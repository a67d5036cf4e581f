package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/kolo-go/kolo/distributed/driver"
)

// Launch is the job that this process belongs to, and how that is known.
type Launch struct {
	driver.Job
	SizeVariable string // the variable that gave the size
}

// launchers is in order of precedence: a launcher that is usually started by
// another comes before it. The size variable marks the launcher.
var launchers = []struct {
	name, rank, size string
	mpi              bool
}{
	{"kolo", EnvRank, EnvWorldSize, false},
	{"horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE", false},
	{"torchrun", "RANK", "WORLD_SIZE", false},
	{"Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", true},
	{"MPICH's mpirun", "PMI_RANK", "PMI_SIZE", true},
	// An sbatch script has SLURM_NTASKS too, yet is one process: only a step counts.
	{"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", false},
}

// Launched describes the launcher that started this process. With none, the
// process is rank 0 of 1.
func Launched() (Launch, error) {
	l := Launch{Job: driver.Job{
		Size:       1,
		Host:       Host(),
		Rendezvous: value(EnvRendezvous),
		Hosted:     value(EnvLauncher) == "kolo",
		Secret:     os.Getenv(EnvSecret),
	}}
	for _, known := range launchers {
		if value(known.size) == "" {
			continue
		}
		l.Launcher, l.SizeVariable, l.MPI = known.name, known.size, known.mpi
		if err := errors.Join(read(known.size, &l.Size, parseCount), read(known.rank, &l.Rank, parseCount)); err != nil {
			return l, err
		}
		if value(known.rank) == "" && l.Size != 1 {
			return l, fmt.Errorf("%s=%d is set but %s is not", known.size, l.Size, known.rank)
		}
		if l.Rank >= l.Size {
			return l, fmt.Errorf("%s=%d is not below %s=%d", known.rank, l.Rank, known.size, l.Size)
		}
		return l, nil
	}
	if value(EnvRank) != "" {
		return l, fmt.Errorf("%s is set but %s is not", EnvRank, EnvWorldSize)
	}
	return l, nil
}

// Host returns the name under which this process's host counts as a node.
func Host() string {
	name, _ := os.Hostname() // an error leaves it empty
	return cmp.Or(value(EnvHost), name, "localhost")
}
