package env

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// pickLauncher returns the launcher whose variables count, or nil. An inner launcher, which starts
// the ranks itself and gives their number, comes before all others. It returns an error if variables
// that were set by hand contradict a launcher's.
func pickLauncher() (*launcher, error) {
	present := presentLaunchers()
	inner, err := pickInner(slices.DeleteFunc(slices.Clone(present), func(k launcher) bool { return k.outer || !k.sized() }))
	switch {
	case err != nil:
		return nil, err
	case inner == nil:
		return pickAnother(present), nil
	case inner.byHand:
		return inner, inner.complete(present)
	case inner.name == "srun" && number(inner.size) == 1: // any launcher may run within the one task
		if k := pickAnother(present); k != nil && k.signOfOthers() != "" {
			return k, nil
		}
	}
	return inner, nil
}

// presentLaunchers returns copies of the rows that may describe this process.
func presentLaunchers() []launcher {
	return slices.DeleteFunc(slices.Clone(launchers), func(k launcher) bool { return !k.applies() || k.isInherited() })
}

// complete takes the rank from a launcher that gives no size, if only the size was set
// by hand. It refuses a size of 1, which may be an image's default, in a larger world.
func (k *launcher) complete(present []launcher) error {
	for _, other := range present {
		if value(k.rank) == "" && other.size == "" && value(other.rank) != "" {
			k.rank, k.firstRank, k.describe = other.rank, other.firstRank, other.describe
		}
		isWorld := other.mpi || other.rank != "" && other.sized() && !other.byHand
		if sign := other.signOfOthers(); sign != "" && isWorld && number(k.size) == 1 {
			return fmt.Errorf("%s=1 conflicts with %s: unset %[1]s to join the others; %[3]s", k.size, sign, RunAlone)
		}
	}
	return nil
}

// pickAnother chooses when there is no inner launcher. An MPI launcher comes first, even at rank 0, as its
// library knows the world; then one that gives a rank and a size; then any that tells of other processes.
func pickAnother(present []launcher) *launcher {
	return firstSuited(present,
		func(k launcher) bool { return k.mpi && value(k.rank) != "" },
		func(k launcher) bool { return k.signOfOthers() != "" && k.sized() && value(k.rank) != "" },
		func(k launcher) bool { return k.signOfOthers() != "" })
}

// firstSuited returns the first launcher that passes the first test that any passes, or nil.
func firstSuited(present []launcher, tests ...func(launcher) bool) *launcher {
	for _, suits := range tests {
		if i := slices.IndexFunc(present, suits); i >= 0 {
			return &present[i]
		}
	}
	return nil
}

// pickInner chooses among launchers that give a size and start the ranks themselves.
func pickInner(found []launcher) (*launcher, error) {
	if len(found) == 0 {
		if value(RankVar) != "" && !launchers[0].isInherited() {
			return nil, fmt.Errorf("%s is set but %s is not", RankVar, WorldSizeVar)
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
	detected := &found[i]
	// A launcher that is not known here may run within one task, or within each.
	if size := number(detected.size); number(first.size) > size && (size == 1 || first.nested()) {
		return first, nil
	}
	return detected, cmp.Or(agree(first.size, detected.size), agree(first.rank, detected.rank))
}

// nested reports whether variables that were set by hand number ranks within a host too.
func (k *launcher) nested() bool {
	return value(strings.TrimSuffix(k.rank, "RANK")+"LOCAL_RANK") != ""
}

// agreeWithLoneRank checks a RANK that a script has set without WORLD_SIZE.
func (k *launcher) agreeWithLoneRank() error {
	if k.name == "kolo" || k.marker != "" || number(k.size) == 1 {
		return nil
	}
	return agree("RANK", k.rank)
}

// agree returns an error if a variable that was set by hand and a launcher's hold different numbers.
func agree(byHand, launchers string) error {
	if value(byHand) == "" || value(launchers) == "" || number(byHand) == number(launchers) {
		return nil
	}
	return fmt.Errorf("%s=%s conflicts with %s=%s: unset %[1]s, or set it in each task", byHand, value(byHand), launchers, value(launchers))
}
