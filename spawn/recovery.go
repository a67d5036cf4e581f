package spawn

import (
	"context"
	"time"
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

	// Discover lists the hosts that the job may use. It is called every second, and
	// only its first failure ends the job. If it is nil, the hosts are those of
	// [WithHosts], or else this one.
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
