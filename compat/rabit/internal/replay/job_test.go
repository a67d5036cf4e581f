package replay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/distributed"
)

// A kill happens at the step-th point of its kind in the life of one process.
type kill struct {
	rank, attempt int
	at            point
	step          int

	// If midway, the transfer is carried out, but only the ranks in finish learn that.
	// The victim dies whether or not it is one of them.
	midway bool
	finish []int
}

type point int

const (
	atCall     point = iota // entering a call of the program's
	atTransfer              // any transfer of the backend's
	atLevel                 // a transfer while catching up after a death
	atRejoin                // asking for a world after a death
	atVote                  // in Finalize, before or, if midway, after its vote
	afterCut                // the first point after finishing a transfer that others failed
	points
)

var errKilled = errors.New("killed")

// job is a launcher whose processes are goroutines, and whose worlds are inproc's.
type job struct {
	size, replicas int
	kills          []kill
	program        func(ctx context.Context, p *process) error
	hostOf         func(rank, attempt int) string // nil for one host
	replicaWait    time.Duration                  // for replicas, or 0 for more than any job needs
	skipVote       bool                           // breaks the protocol

	processes sync.WaitGroup
	mu        sync.Mutex
	changed   *sync.Cond
	joining   []*process
	holds     []bool // by rank, whether a living process has come out of Open
	fallen    int    // deaths since the last world was made
	deaths    int
	lostAll   bool // at some moment since all last held something, no rank did
	lostLocal bool // or no holder of some rank's local model did
	done      bool
	cause     error // given to GiveUp
	errs      []error
	seen      map[string]int // kinds of event, and how many of each
}

type world struct {
	models []distributed.ComputationModel
	broken bool
	votes  int
	cutAt  int // the collective transfer that only the ranks in finish complete, or 0
	finish []int
}

// process is one life of a rank, and its Membership.
type process struct {
	*job
	rank, attempt int
	engine        *Engine
	world         *world
	steps         [points]int
	begun         int    // collective transfers, in all its worlds
	call          string // the last that it entered
	catchingUp    bool
	ahead         bool // it has finished a transfer that others failed
	dead          bool
}

// run returns when all processes have ended, which they do once the context has.
func (j *job) run(ctx context.Context) {
	j.changed, j.holds, j.seen = sync.NewCond(&j.mu), make([]bool, j.size), map[string]int{}
	defer context.AfterFunc(ctx, func() { j.locked(j.changed.Broadcast) })()
	for rank := range j.size {
		j.spawn(ctx, rank, 0)
	}
	j.processes.Wait()
}

func (j *job) locked(f func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	f()
}

func (j *job) spawn(ctx context.Context, rank, attempt int) {
	j.processes.Go(func() {
		p := &process{job: j, rank: rank, attempt: attempt, call: "Init"}
		err := p.live(ctx)
		j.mu.Lock()
		defer j.mu.Unlock()
		switch {
		case !p.dead && err != nil:
			j.errs = append(j.errs, err)
		case p.dead && !j.done && j.cause == nil:
			j.spawn(ctx, rank, attempt+1)
		}
	})
}

func (p *process) host() string {
	if p.hostOf == nil {
		return "only"
	}
	return p.hostOf(p.rank, p.attempt)
}

func (p *process) live(ctx context.Context) error {
	engine, err := Open(ctx, Config{
		Membership: p, Respawns: true, Replicas: p.replicas, replicaWait: cmp.Or(p.replicaWait, watchdog),
		Original: func() bool { return p.attempt == 0 },
		OnCall: func(name string, _, _ int) {
			p.locked(func() { p.call, p.catchingUp = name, false; p.reach(atCall) })
		},
	})
	if err != nil {
		return err
	}
	p.locked(func() {
		p.engine = engine // a transfer in the background may be about to kill the process
		if p.holds[p.rank], p.catchingUp = !p.dead, false; !slices.Contains(p.holds, false) {
			p.lostAll, p.lostLocal = false, false // what the job has survived excuses no later stop
		}
	})
	return p.program(ctx, p)
}

// due counts a point, and returns the kill that belongs there. The caller holds mu, as for the next two.
func (p *process) due(at point) *kill {
	p.steps[at]++
	for i, k := range p.kills {
		if k.rank == p.rank && k.attempt == p.attempt && (k.at == at && k.step == p.steps[at]-1 || k.at == afterCut && p.ahead) {
			return &p.kills[i]
		}
	}
	return nil
}

func (p *process) reach(at point) {
	if k := p.due(at); k != nil {
		p.die(k)
	}
}

// die cuts the process off. Its goroutine runs on until its next transfer fails, with no effect.
func (p *process) die(k *kill) {
	if p.dead {
		return
	}
	p.dead, p.holds[p.rank] = true, false
	p.deaths++
	p.fallen++
	for event, happened := range map[string]bool{
		"entering " + p.call:                k.at == atCall,
		"within " + p.call:                  k.at == atTransfer && !p.catchingUp,
		"two at once":                       p.fallen > 1,
		"a respawned rank dies":             p.attempt > 0,
		"in a replay":                       k.at == atCall && p.engine.replaying(),
		"a survivor dies while catching up": p.catchingUp && k.at != atRejoin && p.engine != nil,
		"a new rank dies while catching up": p.catchingUp && k.at != atRejoin && p.engine == nil,
		"on the way to a new world":         k.at == atRejoin,
		"in the vote":                       k.at == atVote,
		"the only holder of a result dies":  k.at == afterCut && len(p.world.finish) == 1,
	} {
		if happened {
			p.seen[event]++
		}
	}
	p.lostAll = p.lostAll || !slices.Contains(p.holds, true)
	ring := slices.Concat(p.holds, p.holds)
	missing := 0
	for r := range p.size {
		p.lostLocal = p.lostLocal || p.hostOf == nil && !slices.Contains(ring[r:r+1+min(p.replicas, p.size-1)], true)
		if !p.holds[r] {
			missing++
		}
	}
	p.lostLocal = p.lostLocal || p.hostOf != nil && missing > p.replicas // wherever the replicas are, fewer leave one
	if p.world != nil {
		p.world.broken = true
		p.world.models[p.rank].Abort(errKilled)
	}
	p.changed.Broadcast()
}

// await waits for ready, unless the process or the job ends first.
func (p *process) await(ctx context.Context, ready func() bool) error {
	for !p.dead && !ready() && p.cause == nil && ctx.Err() == nil {
		p.changed.Wait()
	}
	switch {
	case p.dead:
		return errKilled
	case ready():
		return nil
	}
	return errors.Join(p.cause, ctx.Err())
}

func (p *process) Join(ctx context.Context) (distributed.ComputationModel, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.catchingUp = p.deaths > 0; p.catchingUp {
		p.reach(atRejoin)
	}
	if p.dead {
		return nil, errKilled
	}
	if p.world != nil {
		p.world.broken, p.world = true, nil
	}
	if p.joining = append(p.joining, p); len(p.joining) == p.size {
		hosts := make([]string, p.size)
		for _, other := range p.joining {
			hosts[other.rank] = other.host()
		}
		models, err := inproc.New(p.size, inproc.WithHosts(hosts...), inproc.WithModelOptions(distributed.WithCheck(false)))
		if err != nil {
			return nil, err
		}
		p.noteStandings()
		next := &world{models: models}
		for _, other := range p.joining {
			other.world = next
		}
		p.joining, p.fallen = nil, 0
	}
	p.changed.Broadcast()
	if err := p.await(ctx, func() bool { return p.world != nil }); err != nil {
		return nil, err
	}
	return distributed.New(&conn{process: p, inner: p.world.models[p.rank]}, "simulated", distributed.WithCheck(true))
}

// noteStandings records in which ways the survivors differ, as they all wait for a world.
func (j *job) noteStandings() {
	versions, calls, overtaken, fresh := map[int]bool{}, map[int]bool{}, 0, 0
	for _, p := range j.joining {
		if p.engine == nil {
			fresh++
			continue
		}
		s := p.engine.progress()
		versions[s.Version], calls[s.Calls] = true, true
		if s.Overtaken {
			overtaken++
		}
	}
	switch {
	case len(versions) > 1:
		j.seen["survivors are at different versions"]++
	case len(calls) > 1:
		j.seen["survivors are at different calls"]++
	case overtaken > 0 && fresh > 0 && overtaken+fresh == j.size:
		j.seen["no survivor has the lazy checkpoint"]++
	}
}

func (p *process) Finish(ctx context.Context) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	k := p.due(atVote)
	if !p.dead && !p.world.broken && (k == nil || k.midway) {
		p.world.votes++
		p.done = p.world.votes == p.size
		p.changed.Broadcast()
	}
	if k != nil {
		p.die(k)
	}
	if p.skipVote && !p.dead {
		return true, nil
	}
	err := p.await(ctx, func() bool { return p.done || p.world.broken })
	return p.done && err == nil, err
}

func (p *process) GiveUp(_ context.Context, cause error) error {
	p.locked(func() {
		if !p.dead && p.cause == nil {
			p.cause = cause
			p.changed.Broadcast()
		}
	})
	return nil
}
