package spawn

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/job/env"
)

// WithMaxRespawns has a rank that fails started again in its place, while the
// others keep running, up to n times over the whole job. The program must recover
// by itself, as one on package rabit does. It needs the tcp backend.
func WithMaxRespawns(n int) Option { return func(c *config) { c.maxRespawns = n } }

// WithMaxRestarts has a job that fails started again whole, up to n times. Ranks
// find how often that has happened in KOLO_RESTART_COUNT. A job that was stopped
// from outside, or whose program cannot start, is not restarted.
func WithMaxRestarts(n int) Option { return func(c *config) { c.maxRestarts = n } }

// Elastic describes a job whose ranks come and go. The number of ranks that the
// job is started with is how many slots it waits for at first.
type Elastic struct {
	Min int // the fewest ranks that may go on; 0 for the starting number
	Max int // the most; 0 for every slot

	// Discover lists the hosts that the job may use. It is called every second, with
	// the start timeout as its deadline, and only a failure of the first call ends the
	// job. A host that it repeats counts once, with the most slots that it gives.
	// If it is nil, the hosts are those of [WithHosts], or else this one.
	Discover func(ctx context.Context) ([]Host, error)

	Timeout    time.Duration // of a wait for enough slots; 0 for 10 minutes
	ResetLimit int           // how often the ranks may change; 0 for no limit, and negative for never

	// A host on which a rank has failed gets no new rank for a time within this range,
	// which doubles with each failure. If both are 0, it never gets one.
	CooldownMin, CooldownMax time.Duration
}

// WithElastic lets the job shrink when a rank fails and grow when a slot appears,
// while the other ranks keep running. The program must follow such changes, as one
// on package elastic does. It needs the tcp backend.
func WithElastic(e Elastic) Option { return func(c *config) { c.elastic = &e } }

func (c config) checkRecovery() error {
	kind := "respawns"
	if c.elastic != nil {
		kind = "an elastic job"
	}
	backend, set := c.optionEnv(0)["KOLO_BACKEND"]
	if !set {
		backend = os.Getenv("KOLO_BACKEND")
	}
	backend = cmp.Or(strings.ToLower(strings.TrimSpace(backend)), "tcp")
	switch {
	case c.maxRespawns < 0:
		return errs.Invalid("the limit on respawns is negative: %d", c.maxRespawns)
	case c.maxRestarts < 0:
		return errs.Invalid("the limit on restarts is negative: %d", c.maxRestarts)
	case c.maxRespawns == 0 && c.elastic == nil && c.coordinator == "":
		return nil
	case c.maxRespawns > 0 && c.elastic != nil:
		return errs.Invalid("a job either respawns a failed rank or is elastic, not both")
	case c.hasPeers():
		return errs.Invalid("a launcher on each node cannot go with %s: list the hosts, or allow restarts instead", kind)
	case backend != "tcp" && c.coordinator != "":
		return errs.Invalid("the %s backend cannot go with %s: use tcp, or unset the variable", backend, env.CoordinatorVar)
	case backend != "tcp":
		return errs.Invalid("the %s backend cannot go with %s: use tcp, or allow restarts instead", backend, kind)
	case c.elastic != nil:
		return c.elastic.check(c)
	}
	return nil
}

func (e *Elastic) check(c config) error {
	switch {
	case e.Discover != nil && len(c.hosts) > 0:
		return errs.Invalid("an elastic job either discovers its hosts or has a list of them, not both")
	case e.Min < 0 || e.Max < 0:
		return errs.Invalid("the least and the most ranks must not be negative: %d and %d", e.Min, e.Max)
	case e.Timeout < 0:
		return errs.Invalid("the elastic timeout is negative: %v", e.Timeout)
	case e.CooldownMin > e.CooldownMax || e.CooldownMin <= 0 && (e.CooldownMin != 0 || e.CooldownMax != 0):
		return errs.Invalid("a cooldown from %v to %v is not a range above 0", e.CooldownMin, e.CooldownMax)
	}
	return nil
}
