package membership

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
	"github.com/kolo-go/kolo/internal/job/wire"
)

const secret = "the job's secret"

func listen(t *testing.T) (*rendezvous.Server, *Worker) {
	r, err := rendezvous.Listen("127.0.0.1:0", 2, secret)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	w := NewWorker(env.Launch{Job: driver.Job{Size: 2, Rendezvous: r.Addr(), Secret: secret}})
	t.Cleanup(w.Close)
	return r, w
}

func TestOnlySilenceMakesAWorkerStuck(t *testing.T) {
	r, live := listen(t)
	s := Serve(r, env.Respawn, 0)
	s.Expect(0, "here")
	s.Expect(1, "there")

	frozen, err := rendezvous.DialWorker(t.Context(), r.Addr(), secret, 0)
	require.NoError(t, err)
	defer frozen.Close() //nolint:errcheck // nothing is left to send
	require.NoError(t, wire.Write(frozen, message{Hello: hello{ID: 1, PeerTimeout: 2 * time.Millisecond}}))
	require.NoError(t, wire.Write(frozen, message{Op: opEnter, Call: 1}))
	member, err := live.Enter(t.Context(), driver.Config{PeerTimeout: time.Minute})
	require.NoError(t, err)
	<-s.Changed()
	assert.Equal(t, []Event{{Kind: Met, Round: 1, IDs: []int{0, 1}}}, s.TakeEvents())

	done, err := member.Finish(t.Context())
	require.NoError(t, err)
	assert.False(t, done)
	<-s.Changed()
	assert.Equal(t, []Event{{Kind: Stuck, ID: 1, Why: "it was silent for 1s"}}, s.TakeEvents())
}

func TestAWorkerOfAFixedJobIsRefused(t *testing.T) {
	_, w := listen(t)
	_, err := w.Enter(t.Context(), driver.Config{PeerTimeout: time.Minute})
	assert.ErrorContains(t, err, "refused worker 0: the job's membership is fixed")
}
