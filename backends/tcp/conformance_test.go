package tcp_test

import (
	"context"
	"strings"
	"testing"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/conformance"
	"github.com/kolo-go/kolo/internal/tcptest"
)

// layout puts rank r on the host named by the r-th letter.
func layout(letters string, opts ...distributed.Option) conformance.Factory {
	return func(ctx context.Context, size int) ([]distributed.ComputationModel, error) {
		return tcptest.World(ctx, strings.Split(letters[:size], ""), opts...)
	}
}

func TestConformanceSharedMemory(t *testing.T) { conformance.Run(t, layout("aaaaaaa")) }

func TestConformanceSockets(t *testing.T) {
	conformance.Run(t, layout("aaaaaaa", distributed.WithSharedMemory(false)))
}

// The worlds have hosts of 1+1, 2+1, 2+2 and 4+2+1 ranks, which are not consecutive.
func TestConformanceUnevenHosts(t *testing.T) { conformance.Run(t, layout("ababaca")) }
