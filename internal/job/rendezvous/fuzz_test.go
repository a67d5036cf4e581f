package rendezvous

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJoinTakesTheAddressThatProvesTheSecret(t *testing.T) {
	gone, s := listen(t, 1), listen(t, 1)
	stranger, err := Listen("127.0.0.1:0", 1, "another")
	require.NoError(t, err)
	defer stranger.Close()
	gone.Close()
	wrong := gone.Addr() + "," + stranger.Addr()
	round, err := Join(t.Context(), wrong+","+s.Addr(), secret, 0, 1, text("info"), Options{Hosted: true})
	require.NoError(t, err)
	assert.Equal(t, "info", string(round.PeerInfo[0]))

	_, err = Join(t.Context(), wrong, secret, 0, 1, text("info"), Options{Hosted: true})
	assert.ErrorContains(t, err, "tried "+gone.Addr())
	assert.ErrorContains(t, err, "another job")
}

func FuzzRequest(f *testing.F) {
	for _, seed := range []string{`{"Rank":0,"Size":1,"PeerInfo":"YQ=="}`, `{"Rank":-1,"Size":1}`, `{"Size":9}`, `{"Rank":7,"Worker":true}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		g := &caller{reply: make(chan reply, 1)}
		if json.Unmarshal([]byte(body), &g.request) != nil {
			return
		}
		listen(t, 1).join(g)
		require.Len(t, g.reply, 1)
		assert.Equal(t, g.Rank == 0 && g.Size == 1 && !g.Worker, (<-g.reply).Round != nil)
	})
}

func FuzzReply(f *testing.F) {
	whole, err := json.Marshal(reply{Round: pack(Round{PeerInfo: [][]byte{nil, {1}}})})
	require.NoError(f, err)
	for _, seed := range []string{
		string(whole), `{"Round":{}}`, `{"Round":{"Length":-1}}`, `{"Round":{"Length":2,"Data":"AAAA"}}`, `{"Refused":"no"}`, `{"Exited":{"Rank":1}}`, `{"Closed":true,"Missing":[-1,5,5],"Left":[0]}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var r reply
		if json.Unmarshal([]byte(body), &r) != nil {
			return
		}
		round, err := (&joiner{request: request{Size: 2}}).outcome(t.Context(), r)
		assert.Equal(t, err == nil, len(round.PeerInfo) == 2)
	})
}
