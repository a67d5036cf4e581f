package env

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAnElasticWorkerMayLieBeyondTheSize(t *testing.T) {
	for _, m := range []Membership{{Mode: Fixed, Attempt: 0}, {Mode: Respawn, Attempt: 2}, {Mode: Elastic, Attempt: 1}} {
		for _, v := range append(m.Env(), "KOLO_LAUNCHER=kolo", "KOLO_RANK=5", "KOLO_WORLD_SIZE=2", "KOLO_LOCAL_SIZE=2") {
			name, value, _ := strings.Cut(v, "=")
			t.Setenv(name, value)
		}
		l, err := Launched()
		if m.Mode != Elastic {
			assert.ErrorContains(t, err, "is not below")
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, m, l.Membership)
		assert.False(t, l.Hints.OneHost, "other hosts may follow")
	}
}
