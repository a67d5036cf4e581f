package spawn

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/job/env"
)

// cancelOnWrite ends a context when a rank has printed something.
type cancelOnWrite struct {
	cancel context.CancelFunc
	text   []byte
}

func (w *cancelOnWrite) Write(p []byte) (int, error) {
	w.cancel()
	w.text = append(w.text, p...)
	return len(p), nil
}

// The supervisor's script stop.txt shows which of the two periods applies.
func TestAStoppedJobHasLongerThanAFailedOne(t *testing.T) {
	c, err := newConfig(nil, program{})
	require.NoError(t, err)
	assert.Equal(t, env.Grace{Stopped: 30 * time.Second, Ended: 5 * time.Second}, c.grace)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	out := &cancelOnWrite{cancel: cancel}
	saves := sh(`trap 'sleep 0.1; echo saved; exit 0' TERM; echo ready; while :; do sleep 0.05; done`)
	require.ErrorIs(t, Command(ctx, 1, saves, WithTags(false), WithOutput(out, nil)), context.Canceled)
	assert.Equal(t, "ready\nsaved\n", string(out.text))

	// Rank 0 fails once rank 1 ignores SIGTERM.
	deaf := sh(`cd ` + t.TempDir() + `; [ $KOLO_RANK = 1 ] && trap '' TERM && : >deaf && exec sleep 3600; until [ -e deaf ]; do sleep 0.01; done; exit 7`)
	assert.Equal(t, 7, ExitCode(Command(t.Context(), 2, deaf, WithGracePeriod(0), WithReportPeriod(0))))
}

func TestRemoteRanksOutliveTheirAgentsSIGTERM(t *testing.T) {
	l := startLauncher(t, "hosts", `kill $(ps -o ppid= -p $PPID) && sleep 0.2 && echo saved`, `set -- "$1; exit"`)
	assert.Equal(t, "saved\nsaved\n<nil>\n", l.rest())
}
