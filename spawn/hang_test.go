package spawn

import (
	"bytes"
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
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

func TestJobThatCannotRecoverDoesNotWaitForAHungSurvivor(t *testing.T) {
	_, err := abandon.Run(t.Context(), 2, none{}, WithElastic(Elastic{}), onNode, WithReportPeriod(0), WithOutput(nil, nil))
	assert.ErrorIs(t, err, errOwn)
	assert.ErrorContains(t, err, "it needs 2 ranks and has 1, and no host may get another")
}

// abandon loses rank 1 while rank 0 makes no call.
var abandon = Register("abandon", func(ctx context.Context, _ none) (none, error) {
	if _, err := distributed.Init(ctx); myRank() == 1 {
		return none{}, cmp.Or(err, errOwn)
	}
	<-ctx.Done()
	return none{}, nil
})
