package slurmtest_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/slurmtest"
)

func TestMain(m *testing.M) {
	code := m.Run()
	slurmtest.Stop()
	os.Exit(code)
}

func TestTheClusterHasThreeNodes(t *testing.T) {
	out, err := slurmtest.Shared(t).Command(t.Context(), "srun", "-N3", "printenv", "SLURMD_NODENAME").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.ElementsMatch(t, []string{"n1", "n2", "n3"}, strings.Fields(string(out)))
}
