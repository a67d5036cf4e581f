package env

import (
	"errors"

	"github.com/kolo-go/kolo/distributed/driver"
)

// CoordinatorVar names the coordinator whose job a process joins, as host:port.
const CoordinatorVar = "KOLO_COORDINATOR"

// Coordinator returns the address in KOLO_COORDINATOR, unless Kolo's launcher hosts this process's job itself.
func Coordinator() string {
	if hosted() {
		return ""
	}
	return value(CoordinatorVar)
}

// Index returns the rank that a scheduler or launcher has given this process, and the
// size if it gives one too, or else 0. It is for a job whose size a coordinator knows.
func Index() (rank, size int, err error) {
	k := &launchers[0]
	if value(RankVar) == "" || k.isInherited() {
		if k, err = pickLauncher(); err != nil {
			return 0, 0, err
		}
	}
	if k == nil || value(k.rank) == "" {
		if k = firstSuited(presentLaunchers(), func(k launcher) bool { return value(k.rank) != "" }); k == nil {
			return 0, 0, errors.New("no variable gives this process a rank: set " + RankVar + ", or start it with srun or as an Indexed Job")
		}
	}
	err = errors.Join(read(k.rank, &rank, parseCount), read(k.size, &size, k.parseSize))
	if err == nil && k.rank == "JOB_COMPLETION_INDEX" && value(jobIndexVar)+value(jobCountVar) != "" {
		if size = number("WORLD_SIZE"); size < 1 {
			return 0, 0, errors.New("a rank among the Jobs of a JobSet needs WORLD_SIZE")
		}
		l := Launch{Job: driver.Job{Rank: rank, Size: size}}
		_, err = rankInJobSet(&l)
		rank = l.Rank
	}
	return rank - k.firstRank, size, err
}
