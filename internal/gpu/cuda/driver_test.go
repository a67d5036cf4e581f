package cuda_test

import (
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
)

func TestMissingLibrary(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libcuda.so.1")
	_, err := cuda.Open(path)
	require.ErrorIs(t, err, cuda.ErrNoDriver)
	require.ErrorContains(t, err, "looked for "+path)
}

// NVIDIA's stub also shows that every symbol is spelled as the real driver has it.
func TestStub(t *testing.T) {
	_, err := cuda.Open(gputest.Stub(t))
	require.ErrorIs(t, err, cuda.ErrNoDriver)
	require.ErrorContains(t, err, "the toolkit's stub")
}

func TestAnotherLibrary(t *testing.T) {
	_, err := cuda.Open(gputest.RealNCCL(t))
	require.ErrorContains(t, err, "is not a CUDA driver")
}

func TestDriver(t *testing.T) {
	gputest.Setenv(t, gputest.Machine{GPUs: 4})
	t.Setenv("CUDA_VISIBLE_DEVICES", "3,"+gputest.UUID(1)[:8]+",9,0")
	d, err := cuda.Open(gputest.Library(t))
	require.NoError(t, err)
	version, err := d.Version()
	require.NoError(t, err)
	require.Regexp(t, `^1\d\.\d$`, version)
	gpus, err := d.GPUs()
	require.NoError(t, err)
	require.Equal(t, []cuda.GPU{
		{Index: 0, Name: "Test Double 3", UUID: gputest.UUID(3), Bus: "0000:03:00.0", Memory: 16 << 30},
		{Index: 1, Name: "Test Double 1", UUID: gputest.UUID(1), Bus: "0000:01:00.0", Memory: 16 << 30},
	}, gpus)
	_, err = d.GPU(2)
	require.EqualError(t, err, "cuDeviceGet: CUDA_ERROR_INVALID_DEVICE (invalid device ordinal)")

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ctx, err := d.RetainPrimary(1)
	require.NoError(t, err)
	require.NoError(t, d.SetCurrent(ctx))
	_, err = d.Alloc(100)
	require.NoError(t, err)
	free, total, err := d.MemoryInfo()
	require.NoError(t, err)
	require.EqualValues(t, 100, total-free)

	_, err = d.Alloc(1<<35 + 1) // one byte, to a call that takes 32 bits
	var failure *cuda.Error
	require.ErrorAs(t, err, &failure)
	require.Equal(t, cuda.CodeOutOfMemory, failure.Code)
	require.NoError(t, d.ReleasePrimary(1))
}
