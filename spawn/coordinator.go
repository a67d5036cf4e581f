package spawn

import (
	"os"
	"strings"

	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/netaddr"
)

// findCoordinator returns the address of the coordinator whose job a command's ranks are to join, or "".
// It heeds only the present environment, from which Init has taken the variable if this process is a worker itself.
func (c config) findCoordinator() string {
	addr, given := c.optionEnv(0)[env.CoordinatorVar]
	if !given {
		addr = os.Getenv(env.CoordinatorVar)
	}
	return strings.TrimSpace(addr)
}

func (c config) checkCoordinator() error {
	if c.coordinator == "" {
		return nil
	}
	var option, cure string
	switch host, _, err := netaddr.SplitPort(c.coordinator); {
	case err != nil:
		return errs.Invalid("%s: %w", env.CoordinatorVar, err)
	case host == "":
		return errs.Invalid("%s: %q has no host", env.CoordinatorVar, c.coordinator)
	case c.mpi != nil:
		option, cure = "mpirun", "let the launcher start the workers"
	case c.elastic != nil:
		option, cure = "an elastic job of the launcher's own", "give --min-np and --max-np to the coordinator"
	case len(c.hosts) > 0:
		option, cure = "a list of hosts", "start a launcher on each host"
	case c.maxRestarts > 0:
		option, cure = "restarts", "allow respawns instead"
	case c.tracePath != "":
		option, cure = "a trace of the job", "leave that out"
	default:
		return nil
	}
	return errs.Invalid("%s is set, so the ranks join that job, which cannot go with %s: %s, or unset the variable", env.CoordinatorVar, option, cure)
}

// planGuests plans n workers for a coordinator's job. Launchers do not meet, so each assumes that the others bring as many.
func (j *job) planGuests(n int) (err error) {
	if j.secret, err = j.sharedSecret("the job of " + env.CoordinatorVar + " needs the coordinator's secret"); err != nil {
		return err
	}
	j.Guests, j.mode = true, env.Fixed // no membership is served here
	at := node{count: 1}
	if j.node != nil {
		at = *j.node
	}
	if at.count*n > maxRanks {
		return errs.Invalid("%d nodes of %d ranks are more than %d", at.count, n, maxRanks)
	}
	for local := range n {
		r, err := j.rank(at.rank*n+local, "")
		if err != nil {
			return err
		}
		j.ranks = append(j.ranks, r)
	}
	j.assignSlots()
	for i := 0; i < n && at.count > 1; i++ {
		r := &j.ranks[i]
		r.Size, r.Slot.CrossRank, r.Slot.CrossSize = at.count*n, at.rank, at.count
	}
	return nil
}

// forCoordinator takes out the variables by which a rank would look for a rendezvous and a membership of the launcher's.
func (vars environment) forCoordinator() {
	for _, name := range []string{env.LauncherVar, env.RendezvousVar, env.MembershipVar} {
		delete(vars, name)
	}
}
