package membership

import (
	"encoding/json"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/wire"
)

func FuzzMessages(f *testing.F) {
	for _, seed := range []string{
		`[{"Op":1,"Call":1},{"Op":2,"Call":2,"Generation":1},{"Op":1,"Call":3}]`, `[{"Op":2},{"Op":3},{"Op":4,"Why":"1s"}]`, `[{},{"Op":99},{"Op":5},{"Op":1}]`,
	} {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, body string, elastic bool) {
		var messages []message
		if json.Unmarshal([]byte(body), &messages) != nil {
			return
		}
		c := newState(env.Respawn, 1, 1)
		if elastic {
			c.mode = env.Elastic
		}
		w, _ := c.attach(hello{})
		for _, m := range messages {
			c.hear(w, m)
			c.ready()
			assert.False(t, c.cause == "" && (w.waiting || w.voted), "a worker on its own never waits")
		}
	})
}

func FuzzView(f *testing.F) {
	for _, seed := range []string{
		`{"Answered":1,"Assignment":{"Generation":1,"Rank":1,"Size":2}}`, `{"Answered":1,"Assignment":{"Rank":2,"Size":2}}`, `{"Answered":1}`,
		`{"Answered":1,"Assignment":{"Size":1},"Loss":{"Rank":-1,"Why":"x"}}`, `{"Removed":true}`, `{"GivenUp":"x"}`, `{"Refused":"x","Change":3}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var v view
		if json.Unmarshal([]byte(body), &v) != nil {
			return
		}
		w := NewWorker(env.Launch{})
		near, far := net.Pipe()
		w.session = wire.NewSession[view, message](near, 0)
		go w.keep(w.session)
		go func() {
			server := wire.NewSession[message, view](far, 0)
			_, _ = server.Receive()
			server.Send(v)
			server.Close()
		}()
		defer w.Close()
		if member, err := w.Enter(t.Context(), driver.Config{PeerTimeout: time.Second}); err == nil {
			assert.True(t, member.Rank >= 0 && member.Rank < member.Size)
		}
	})
}
