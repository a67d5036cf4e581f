package negotiate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/backend"
)

var epoch = time.Unix(1000, 0)

func sum(name string, shape ...int) *Request {
	return &Request{Name: name, Kind: AllReduce, Op: distributed.Sum, Options: backend.NoOptions, Tensors: []Spec{{Type: driver.Float32, Shape: shape}}}
}

// job runs rounds over the states of all ranks.
type job struct {
	t         *testing.T
	states    []*State
	now       time.Time
	announced int
	lastJoin  int
}

func newJob(t *testing.T, size, capacity int) *job {
	j := &job{t: t, now: epoch, lastJoin: -1}
	for rank := range size {
		j.states = append(j.states, New(rank, size, capacity))
	}
	return j
}

func (j *job) submit(r *Request, ranks ...int) {
	for _, rank := range ranks {
		j.states[rank].Submit(new(*r), 0, j.now)
	}
}

// round checks that all ranks reach one outcome, and returns its decisions.
func (j *job) round() []Decision {
	var votes [][]uint64
	for _, s := range j.states {
		votes = append(votes, s.Vote())
	}
	for _, v := range votes {
		require.Len(j.t, v, len(votes[0]))
		for i := range v {
			votes[0][i] &= v[i]
		}
	}
	outcomes := make([]Outcome, len(j.states))
	var all []Announcement
	for rank, s := range j.states {
		copy(votes[rank], votes[0])
		var more bool
		if outcomes[rank], more = s.Tally(); more {
			all = append(all, s.Announce(j.now))
			j.announced += len(all[rank].Requests)
		}
	}
	for rank, s := range j.states {
		if all != nil {
			s.Hear(&outcomes[rank], all, j.now)
		}
		require.Equal(j.t, outcomes[0], outcomes[rank])
		require.Equal(j.t, j.states[0].Settled(), s.Settled())
	}
	j.lastJoin = max(j.lastJoin, outcomes[0].LastJoin)
	return outcomes[0].Decisions
}

// wantsRound is when the engine runs one: in a settled state, only once every rank has news.
func (j *job) wantsRound() bool {
	if j.states[0].Settled() {
		return !slices.ContainsFunc(j.states, func(s *State) bool { return !s.HasNews() })
	}
	return slices.ContainsFunc(j.states, (*State).HasNews)
}

// drain runs rounds while any rank has news, and returns the names decided.
func (j *job) drain() (names []string, decisions []Decision) {
	for slices.ContainsFunc(j.states, (*State).HasNews) {
		for _, d := range j.round() {
			names, decisions = append(names, d.Request.Name), append(decisions, d)
		}
	}
	return names, decisions
}

func (j *job) decides(want ...string) []Decision {
	j.t.Helper()
	names, decisions := j.drain()
	require.Equal(j.t, want, names)
	return decisions
}

func TestARepeatedStepAnnouncesNothing(t *testing.T) {
	j := newJob(t, 3, 200)
	for step := range 3 {
		j.announced = 0
		for i := range 200 {
			j.submit(sum(fmt.Sprint(i), 4), 0, 1, 2)
		}
		assert.Len(t, j.round(), 200)
		assert.Equal(t, []int{600, 0, 0}[step], j.announced)
		assert.True(t, j.states[0].Settled())
	}
}

func TestANameWaitsForItsLastRank(t *testing.T) {
	j := newJob(t, 3, 10)
	for range 2 { // announced, then cached
		j.submit(sum("a"), 0, 2)
		j.submit(sum("b"), 1)
		j.decides()
		assert.False(t, j.states[0].Settled())
		j.submit(sum("b"), 0, 2)
		j.decides("b")
		j.submit(sum("a"), 1)
		j.decides("a")
		assert.True(t, j.states[0].Settled())
	}
}

func TestOneRankChangesACachedRequest(t *testing.T) {
	j := newJob(t, 3, 10)
	j.submit(sum("w", 2, 3), 0, 1, 2)
	j.decides("w")
	j.submit(sum("w", 2, 3), 0, 2)
	j.decides()
	j.submit(sum("w", 3, 2), 1)
	assert.Equal(t, &distributed.MismatchError{
		Field: "shape", Ranks: []int{1},
		Calls: "rank 1 called AllReduce(float32, Sum, [3 2]); ranks 0, 2 called AllReduce(float32, Sum, [2 3])",
	}, j.decides("w")[0].Err)
	j.submit(sum("w", 3, 2), 0, 1, 2)
	assert.NoError(t, j.decides("w")[0].Err)
}

func TestJoinedRanksStandBy(t *testing.T) {
	j := newJob(t, 3, 10)
	j.submit(sum("cached"), 0, 1, 2)
	j.decides("cached")
	j.submit(sum("cached"), 1, 2)
	j.decides()
	j.states[0].Join()
	assert.Equal(t, groups.Of(0), j.decides("cached")[0].Joined)

	for _, c := range []struct {
		kind    Kind
		root    int
		refused bool
	}{{AllGather, 0, false}, {Barrier, 0, false}, {Broadcast, 1, false}, {Broadcast, 0, true}, {AllToAll, 0, true}, {ReduceScatter, 0, true}} {
		j.submit(&Request{Name: "x", Kind: c.kind, Root: c.root}, 1, 2)
		assert.Equal(t, c.refused, j.decides("x")[0].Err != nil, "%+v", c)
	}

	j.submit(sum("cached"), 2)
	j.states[2].Join()
	j.submit(sum("other"), 1)
	j.decides("other")
	j.states[1].Join()
	assert.Equal(t, groups.Of(0, 1), j.decides("cached")[0].Joined, "what a rank submitted before it joined counts")
	assert.Equal(t, 1, j.lastJoin)
	assert.True(t, j.states[0].Settled())
}

func TestStallsNameTheMissingRanksOfCachedNamesToo(t *testing.T) {
	j := newJob(t, 4, 10)
	j.submit(sum("old"), 0, 1, 2, 3)
	j.decides("old")
	j.submit(sum("old"), 1, 3)
	j.now = epoch.Add(time.Minute)
	j.submit(sum("new"), 2)
	j.states[0].Join()
	j.states[3].Expose(func(since time.Time) bool { return since.Equal(epoch) })
	j.decides()
	assert.Equal(t, []Stall{{"old", epoch, groups.Of(2)}, {"new", j.now, groups.Of(1, 3)}}, j.states[1].Stalls())
}

// Each rank submits each step's names in its own order and time, with a cache too
// small for them and shapes that change, and joins when its steps run out.
func TestRandomSchedules(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		size, names := 1+r.IntN(5), 1+r.IntN(8)
		j := newJob(t, size, r.IntN(10))
		steps, step, todo, waiting := make([]int, size), make([]int, size), make([][]int, size), make([]int, size)
		for rank := range steps {
			steps[rank] = r.IntN(6)
		}
		decided := make([]int, names) // steps, by name
		for turns := 0; j.lastJoin < 0; turns++ {
			require.Less(t, turns, 100_000, "seed %d hangs", seed)
			switch rank := r.IntN(size); {
			case len(todo[rank]) > 0:
				name := todo[rank][0]
				j.submit(sum(fmt.Sprint(name), step[rank]/(2+name)), rank)
				todo[rank] = todo[rank][1:]
			case waiting[rank] > 0 || step[rank] > steps[rank]:
			case step[rank] == steps[rank]:
				j.states[rank].Join()
				step[rank]++
			default:
				todo[rank], waiting[rank] = r.Perm(names), names
				step[rank]++
			}
			if !j.wantsRound() || r.IntN(2) == 0 {
				continue
			}
			for _, d := range j.round() {
				require.NoError(t, d.Err, "seed %d", seed)
				var name int
				_, _ = fmt.Sscan(d.Request.Name, &name)
				decided[name]++
				for rank := range size {
					live := decided[name] <= steps[rank]
					require.Equal(t, !live, d.Joined.Contains(rank), "seed %d", seed)
					if live {
						require.Equal(t, decided[name], step[rank], "seed %d", seed)
						require.NotContains(t, todo[rank], name, "seed %d: decided before it was submitted", seed)
						waiting[rank]--
					}
				}
			}
		}
		assert.Equal(t, slices.Repeat([]int{slices.Max(steps)}, names), decided, "seed %d", seed)
		assert.LessOrEqual(t, len(j.states[0].cache.slots), j.states[0].cache.capacity)
	}
}

func TestBatches(t *testing.T) {
	change := func(r *Request, f func(*Request)) *Request { f(r); return r }
	requests := []*Request{
		sum("0", 10),
		change(sum("1", 10), func(r *Request) { r.Op = distributed.Max }),
		sum("2", 26), // too large to copy
		change(sum("3", 10), func(r *Request) { r.Tensors = append(r.Tensors, Spec{Type: driver.Int32, Shape: []int{1}}) }),
		sum("4", 11), // over the threshold with those before
		sum("5", 1),  // refused
		change(sum("6", 1), func(r *Request) { r.Op = distributed.Adasum }),
		change(sum("7", 1), func(r *Request) { r.Op = distributed.Adasum }),
		change(sum("8", 1), func(r *Request) { r.Options.Prescale = 2 }),
		sum("9", 1),
		sum("10", 1), // with a rank joined
	}
	var decisions []Decision
	for _, r := range requests {
		decisions = append(decisions, Decision{Request: r})
	}
	decisions[5].Err, decisions[10].Joined = distributed.ErrInvalid, groups.Of(1)
	assert.Equal(t, [][]Part{{{0, 0}, {3, 0}}, {{1, 0}}, {{2, 0}}, {{3, 1}}, {{4, 0}, {9, 0}}, {{6, 0}}, {{7, 0}}, {{8, 0}}, {{10, 0}}},
		(&Fusion{Threshold: 120, Largest: 100}).Batches(decisions))
	assert.Len(t, (&Fusion{Threshold: 0, Largest: 100}).Batches(decisions), 11)
}
