package idist_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kolo-go/kolo/backends/inproc"
	"github.com/kolo-go/kolo/compat/idist"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/tensor"
)

func TestMain(m *testing.M) {
	idist.Main()
	goleak.VerifyTestMain(m)
}

// uneven is the layout of most tests: ranks 0, 2 and 3 on one node, 1 and 4 on another.
var uneven = []string{"a", "b", "a", "a", "b"}

// onRanks runs f on every rank, and then checks that the instance is still usable.
func onRanks(t *testing.T, hosts []string, f func(ctx context.Context, d *idist.Dist)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, inproc.Run(ctx, len(hosts), func(ctx context.Context, m distributed.ComputationModel) error {
		d := idist.New(m)
		f(ctx, d)
		return errors.Join(d.Barrier(ctx), d.Finalize(), m.Barrier(ctx))
	}, inproc.WithHosts(hosts...)))
}

// is compares a call's tensor with the one that is wanted: is(t, want)(call()).
func is(t *testing.T, want tensor.Tensor) func(tensor.Tensor, error) {
	return func(got tensor.Tensor, err error) {
		t.Helper()
		require.NoError(t, errors.Join(err, want.Err()))
		assert.Equal(t, want.String(), got.String())
		assert.Equal(t, string(want.Buffer().Bytes()), string(got.Buffer().Bytes()))
	}
}

// gives is is for a plain value.
func gives[T any](t *testing.T, want T) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func second[T any](_ T, err error) error { return err }

func pick[T any](odd bool, a, b T) T {
	if odd {
		return a
	}
	return b
}
