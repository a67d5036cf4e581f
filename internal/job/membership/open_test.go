package membership

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/job/env"
)

func newCoordinator(least, most int) *state {
	return new(newOpenState(Size{least, most, time.Minute}, 100, 0))
}

// come has a worker connect to a coordinator and enter a round.
func (s *state) come(h hello) (w *worker, refusal string) {
	if h.Coordinated = true; h.Kind.Mode == env.Fixed {
		h.Kind.Mode = env.Elastic
	}
	if w, refusal = s.attach(h); w != nil {
		s.hear(w, message{Op: opEnter, Call: 1, Generation: h.Assignment.Generation, Empty: h.Empty})
	}
	s.ready()
	return w, refusal
}

func (s *state) wait(d time.Duration) {
	for range d / tickPeriod {
		s.tick(tickPeriod)
		s.ready()
	}
}

// veteran is a member of a job's first world, of the workers 0 to size-1.
func veteran(job int64, id, size int) hello {
	r := roster{Generation: 77, Round: 1, By: job}
	for id := range size {
		r.IDs = append(r.IDs, id)
	}
	return hello{ID: id, History: &history{Job: job, Kind: kind{Mode: env.Elastic}, Base: r}, Assignment: Assignment{Generation: 77, Rank: id, Size: size, Round: 1, Since: 1}}
}

func TestAWorkerThatDoesNotSuitTheJobIsToldWhy(t *testing.T) {
	refusal := func(s *state, h hello) string { _, why := s.come(h); return why }
	assert.Contains(t, refusal(newCoordinator(2, 3), hello{Kind: kind{Mode: env.Respawn}}), "--min-np 2 and --max-np 3")
	s := newCoordinator(3, 3)
	assert.Contains(t, refusal(s, hello{Kind: kind{Mode: env.Respawn}, Size: 4}), "started 4 ranks")
	assert.Contains(t, refusal(s, hello{Kind: kind{Mode: env.Respawn}, Seat: 3}), "its rank is 3")
	assert.Empty(t, refusal(s, hello{ID: 1, Kind: kind{Mode: env.Respawn}}))
	assert.Empty(t, refusal(s, hello{ID: 2, Kind: kind{Mode: env.Respawn}}))
	assert.Equal(t, "waiting: it lacks ranks 1, 2, and has several processes for rank 0", s.status().State)
	assert.Contains(t, refusal(s, hello{ID: 3}), "cannot share a job")
	assert.Contains(t, refusal(newState(env.Elastic, 1, 1), hello{}), "takes a launcher for a coordinator")
}

func TestAStrayWorkerCannotHarmAJob(t *testing.T) {
	s, checked := newCoordinator(1, 3), kind{Mode: env.Elastic, Check: true}
	early, _ := s.come(hello{ID: 7, Kind: checked})
	_, refusal := s.come(veteran(99, 0, 2))
	assert.Empty(t, refusal)
	assert.Contains(t, early.view.Refused, "KOLO_CHECK differs")
	_, refusal = s.come(hello{ID: 8, Kind: kind{Mode: env.Elastic, Encrypt: true}})
	assert.Contains(t, refusal, "KOLO_ENCRYPT differs")

	stray, _ := s.come(hello{ID: 9})
	s.hear(stray, message{Op: opGiveUp, Why: "a bad argument"})
	assert.Empty(t, s.cause)
}

func TestACoordinatorThatNobodyComesToGivesUp(t *testing.T) {
	s := newCoordinator(1, 1)
	s.wait(time.Minute + time.Second)
	assert.Contains(t, s.cause, "it has 0 of at least 1 workers")
}

func TestAJobGivesWayOnlyToAQuorumOfAnOlderOne(t *testing.T) {
	s := newCoordinator(1, 1)
	s.come(hello{ID: 9})
	s.wait(patience + tickPeriod)
	require.Equal(t, 1, s.rounds)

	_, refusal := s.come(veteran(101, 0, 1))
	assert.Contains(t, refusal, "the earlier one goes on")
	leftOver, _ := s.come(veteran(99, 0, 3))
	s.wait(time.Minute)
	assert.Empty(t, s.cause)
	assert.Equal(t, "another job has begun at this address", leftOver.view.Refused)
	s.detach(leftOver, true)

	s.come(veteran(99, 1, 3))
	s.come(veteran(99, 2, 3))
	s.wait(tickPeriod)
	assert.Contains(t, s.cause, "an earlier job at this address is still running")
}

func TestHalfOfAWorldGoesOnOnlyUnderItsOwnCoordinator(t *testing.T) {
	for job, rounds := range map[int64]int{100: 2, 99: 1} {
		s := newCoordinator(1, 2)
		s.come(veteran(job, 0, 2))
		s.wait(time.Second)
		assert.Equal(t, rounds, s.rounds, "formed by %d", job)
	}
	s, h := newCoordinator(1, 2), veteran(99, 0, 2)
	h.Seen.Died = []int{1}
	s.come(h)
	assert.Equal(t, 2, s.rounds, "the other was seen to die")
}

func FuzzHellos(f *testing.F) {
	for _, hellos := range [][]hello{
		{veteran(99, 0, 2), veteran(99, 1, 2), {ID: 5}}, {veteran(99, 0, 1), veteran(98, 0, 1)},
		{{History: &history{Job: 1, Tried: []roster{{Generation: 1, Round: 1}, {Generation: 2, Round: 2, IDs: []int{0, 0}}}}, Seen: sightings{Died: []int{-1}}}},
	} {
		seed, err := json.Marshal(hellos)
		require.NoError(f, err)
		f.Add(string(seed))
	}
	f.Fuzz(func(t *testing.T, body string) {
		var hellos []hello
		if json.Unmarshal([]byte(body), &hellos) != nil {
			return
		}
		s := newCoordinator(1, 2)
		for _, h := range hellos {
			s.come(h)
			s.wait(time.Second)
		}
		assert.NotEmpty(t, s.status().String())
	})
}
