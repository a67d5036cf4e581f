package spawn_test

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/spawn"
)

var whoHosts = spawn.Register("whoHosts", func(context.Context, struct{}) ([2]string, error) {
	return [2]string{os.Getenv("KOLO_LAUNCHER"), os.Getenv("KOLO_COORDINATOR")}, nil
})

func TestAFunctionJoinsNoCoordinator(t *testing.T) {
	t.Parallel()
	results, err := whoHosts.Run(t.Context(), 1, struct{}{}, spawn.WithEnv("KOLO_COORDINATOR=127.0.0.1:1"), spawn.WithMaxRestarts(1))
	require.NoError(t, err)
	assert.Equal(t, [2]string{"kolo", ""}, results[0].Value)
}
