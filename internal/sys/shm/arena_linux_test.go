package shm

import (
	"bytes"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const size = 100_000

// alloc returns a slice of an arena, and the same memory as another process would see it.
func alloc(t *testing.T, a *Arena) (own, peer []byte, free func()) {
	t.Helper()
	own, free, err := a.Alloc(size)
	require.NoError(t, err)
	offset, ok := a.Lend(own, true)
	require.True(t, ok)
	a.Reclaim(own, false)
	mapping, err := Map(a.file, offset+size)
	require.NoError(t, err)
	t.Cleanup(func() { Unmap(mapping) })
	return own, mapping[offset:], free
}

func fill(b []byte, x byte) { copy(b, bytes.Repeat([]byte{x}, len(b))) }

func holds(b []byte, x byte) bool { return bytes.Count(b, []byte{x}) == len(b) }

func TestFreedMemoryIsSafeAndApartFromItsSuccessor(t *testing.T) {
	var a Arena
	defer a.Close()
	old, peer, free := alloc(t, &a)
	fill(peer, 1)
	require.True(t, holds(old, 1))
	free()

	next, _, free := alloc(t, &a)
	defer free()
	assert.Equal(t, 0, a.spans[0].offset, "the range is reused")
	fill(old, 2)
	assert.True(t, holds(next, 0))
	_, ok := a.Lend(old, true)
	assert.False(t, ok)
}

func TestAfterAFailedLoanNoPeerWrites(t *testing.T) {
	var a Arena
	defer a.Close()
	own, peer, free := alloc(t, &a)
	fill(own, 1)
	_, ok := a.Lend(own[5000:9000], true)
	require.True(t, ok)
	_, ok = a.Lend(own[20_000:], true)
	require.False(t, ok, "one loan at a time")
	a.Reclaim(own[5000:9000], true)

	fill(peer, 2)
	assert.True(t, holds(own, 1))
	_, ok = a.Lend(own, true)
	assert.False(t, ok)

	free()
	next, _, free := alloc(t, &a)
	defer free()
	fill(peer, 3)
	assert.True(t, holds(next, 0), "nor to a later slice")
}

func TestLoansForReadingShareABlock(t *testing.T) {
	var a Arena
	defer a.Close()
	own, peer, free := alloc(t, &a)
	defer free()
	fill(own, 1)
	for _, part := range [][]byte{own[:5000], own[5000:]} {
		_, ok := a.Lend(part, false)
		require.True(t, ok)
	}
	_, ok := a.Lend(own, true)
	require.False(t, ok)
	a.Reclaim(own[:5000], true)
	fill(own, 2)
	a.Reclaim(own[5000:], true)
	assert.True(t, holds(peer, 1))
	assert.True(t, holds(own, 2))
}

// A slower rank may still be reducing from the block, and its call can succeed.
func TestFreeingAfterAFailedLoanLeavesWhatPeersRead(t *testing.T) {
	var a Arena
	defer a.Close()
	own, peer, free := alloc(t, &a)
	fill(own, 1)
	_, ok := a.Lend(own, true)
	require.True(t, ok)
	a.Reclaim(own, true)
	fill(own, 2)
	free()
	assert.True(t, holds(peer, 1))
}

func TestUnreachableMemoryIsFreedAndTheFileClosed(t *testing.T) {
	var a Arena
	kept, _, free := alloc(t, &a)
	for range 50 {
		own, _, err := a.Alloc(size)
		require.NoError(t, err)
		fill(own, 9)
	}
	fill(kept, 1)
	a.Close()
	require.Eventually(t, func() bool {
		runtime.GC()
		a.mu.Lock()
		defer a.mu.Unlock()
		return len(a.blocks) == 1
	}, time.Minute, time.Millisecond)
	assert.True(t, holds(kept, 1), "a slice outlives Close")
	free()
	assert.Nil(t, a.file)
	_, _, err := a.Alloc(size)
	assert.Error(t, err)
}
