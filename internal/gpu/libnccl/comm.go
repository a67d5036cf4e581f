package libnccl

import (
	"math"
	"unsafe"
)

// Comm is a non-blocking communicator. Zero is none.
//
// A call on one may return while it is still in progress. Until [Library.Ready]
// says otherwise, its work may not be on the stream yet, and the only other
// call allowed is [Library.Abort].
type Comm uintptr

// ID is what the ranks of a new communicator meet by.
type ID struct{ Bytes [128]byte }

// config is an ncclConfig_t as far as version 2.18 had it. Later versions give the rest their defaults.
type config struct {
	size                                       uint64
	magic, version                             uint32
	blocking, cgaClusterSize, minCTAs, maxCTAs int32
	netName                                    uintptr
	splitShare, _                              int32
}

func nonBlocking() *config {
	const unset = math.MinInt32
	return &config{
		size: uint64(unsafe.Sizeof(config{})), magic: 0xcafebeef, version: uint32(Oldest),
		cgaClusterSize: unset, minCTAs: unset, maxCTAs: unset, splitShare: unset,
		blocking: 0, netName: 0,
	}
}

// NewID returns an id, and listens for the ranks that will use it.
func (l *Library) NewID() (ID, error) {
	var id ID
	err := l.call(getUniqueID, uintptr(unsafe.Pointer(&id)))
	return id, err
}

// Init starts a communicator on the thread's device. A failure can leave a group open, so make no
// more communicators on that thread. It can also leave a communicator, which must be aborted.
func (l *Library) Init(id ID, rank, size int) (comm Comm, _ error) {
	result := Result(l.initRankConfig(&comm, int32(size), id, int32(rank), nonBlocking()))
	return comm, l.check(commInitRankConfig, result)
}

// Ready reports whether no call is in progress, or how the communicator has failed.
func (l *Library) Ready(comm Comm) (bool, error) {
	var state Result
	if err := l.call(commGetAsyncError, uintptr(comm), uintptr(unsafe.Pointer(&state))); err != nil {
		return false, err
	}
	return state == success, l.check(commGetAsyncError, state)
}

// Finalize starts to flush what other ranks still need from this one.
func (l *Library) Finalize(comm Comm) error { return l.call(commFinalize, uintptr(comm)) }

// Destroy frees a finalized communicator. It may wait for the node's other ranks to end theirs, and for the GPU's other kernels.
func (l *Library) Destroy(comm Comm) error { return l.call(commDestroy, uintptr(comm)) }

// Abort stops a communicator's kernels and frees it. It may wait as [Library.Destroy] does.
func (l *Library) Abort(comm Comm) error { return l.call(commAbort, uintptr(comm)) }
