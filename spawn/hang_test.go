package spawn

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRespawnThatHangsBeforeInitIsKilled(t *testing.T) {
	t.Parallel()
	c := faults("kill", 1)
	c.FirstRespawnHangs = true
	// Only the launcher has this timeout, so a slow first round cannot fail the test.
	_, err := survive.Run(t.Context(), 2, c, WithMaxRespawns(1), WithStartTimeout(time.Second), onNode, patient, WithOutput(nil, nil))
	assert.EqualError(t, err, "rank 1 on node failed: it did not call Init within the start timeout of 1s, "+
		"and was killed by SIGKILL (status 137); the job was given up: it has used its 1 respawn")
}

func TestRankThatHangsInItsOwnCodeIsKilled(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]Option{"respawn": WithMaxRespawns(1), "elastic": WithElastic(Elastic{Min: 1})} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var stderr bytes.Buffer
			results, err := survive.Run(t.Context(), 2, faults("hang", 0), policy, WithEnv("KOLO_COLLECTIVE_TIMEOUT=1s"), onNode, WithOutput(nil, &stderr))
			require.NoError(t, err, "%s", &stderr)
			assert.Contains(t, stderr.String(), "rank 0 on node failed: it kept the others waiting for the collective timeout of 1s, and was killed by SIGKILL")
			assert.NoError(t, results[1].Err)
			assert.Zero(t, results[1].Value.Attempt)
		})
	}
}
