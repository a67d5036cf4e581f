package all_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/kolo-go/kolo/backends/all"
	"github.com/kolo-go/kolo/distributed"
)

func TestBackends(t *testing.T) {
	require.Equal(t, []string{"mpi", "nccl", "serial", "tcp"}, distributed.Backends())
}
