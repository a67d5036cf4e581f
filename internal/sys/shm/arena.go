package shm

import (
	"cmp"
	"errors"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

// maxBlocks keeps an Arena well within the kernel's limit on a process's mappings.
const maxBlocks = 8192

// Arena hands out slices that lie in one file, which other processes can map.
//
// A slice's addresses belong to an ordinary object on Go's heap, with the file
// mapped over them. Freeing maps private zero pages over them again. So a stale
// slice is always safe to touch, and its addresses are reused only once the
// garbage collector has found that nothing refers to them.
//
// The zero value is ready for use.
type Arena struct {
	mu     sync.Mutex
	file   *os.File
	blocks []*block // the live ones, by address
	spans  []span   // the ranges of the file that are taken, by offset
	closed bool
}

type span struct{ offset, size int }

type block struct {
	span
	start   uintptr
	lent    bool // other processes may be writing to it
	shown   int  // loans for reading only
	private bool // it has left the file, whose range stays as it is until the file is closed
}

func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// pagesIn returns size bytes from the first page boundary at or after p.
func pagesIn(p *byte, size int) []byte {
	skip := -uintptr(unsafe.Pointer(p)) % uintptr(os.Getpagesize())
	return unsafe.Slice(p, int(skip)+size)[skip:]
}

// Alloc returns n zeroed bytes, and a function that frees them. Bytes that are
// never freed go when they are unreachable. They outlive Close.
func (a *Arena) Alloc(n int) ([]byte, func(), error) {
	page := os.Getpagesize()
	size := (n + page - 1) / page * page
	object := &make([]byte, size+page)[0]
	pages := pagesIn(object, size)

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed || len(a.spans) >= maxBlocks {
		return nil, nil, errors.New("the arena is closed or full")
	}
	if a.file == nil {
		f, err := newFile()
		if err != nil {
			return nil, nil, err
		}
		a.file = f
	}
	b, at := &block{span: span{size: size}, start: addressOf(pages)}, 0
	for ; at < len(a.spans) && a.spans[at].offset < b.offset+size; at++ {
		b.offset = a.spans[at].offset + a.spans[at].size
	}
	err := reserve(a.file, b.offset, size)
	if err == nil {
		err = mapOver(pages, a.file, b.offset, true)
	}
	if err != nil {
		discard(a.file, b.offset, size)
		return nil, nil, err
	}
	a.spans = slices.Insert(a.spans, at, b.span)
	a.blocks = slices.Insert(a.blocks, a.search(b.start), b)

	// A finalizer, unlike a cleanup, runs while the addresses are still the object's.
	runtime.SetFinalizer(object, func(object *byte) { a.free(object, b) })
	return pages[:n:n], func() {
		runtime.SetFinalizer(object, nil)
		a.free(object, b)
	}, nil
}

// search returns how many blocks start at or below an address.
func (a *Arena) search(address uintptr) int {
	i, _ := slices.BinarySearchFunc(a.blocks, address+1, func(b *block, address uintptr) int { return cmp.Compare(b.start, address) })
	return i
}

// stuck holds objects that the file could not be taken from, which the heap must never reuse.
var stuck sync.Map

func (a *Arena) free(object *byte, b *block) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.blocks = slices.DeleteFunc(a.blocks, func(other *block) bool { return other == b })
	switch {
	case mapOver(pagesIn(object, b.size), nil, 0, false) != nil:
		stuck.Store(object, nil)
	case b.lent || b.shown > 0 || b.private:
		// A slower rank may still be reading the range, and would take zeros for its input.
	case discard(a.file, b.offset, b.size):
		a.spans = slices.DeleteFunc(a.spans, func(other span) bool { return other == b.span })
	}
	a.closeIfDone()
}

// holder returns the block that holds all of buf, or nil.
func (a *Arena) holder(buf []byte) *block {
	if i := a.search(addressOf(buf)); i > 0 {
		if b := a.blocks[i-1]; addressOf(buf)+uintptr(len(buf)) <= b.start+uintptr(b.size) {
			return b
		}
	}
	return nil
}

// Lend returns buf's offset in the file, if it lies there, for other processes to read until Reclaim, and with
// write to write to. A loan for writing is a block's only one, since a failed loan takes the whole block out of the file.
func (a *Arena) Lend(buf []byte, write bool) (offset int, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	b := a.holder(buf)
	if b == nil || b.lent || b.private || write && b.shown > 0 {
		return 0, false
	}
	if b.lent = write; !write {
		b.shown++
	}
	return b.offset + int(addressOf(buf)-b.start), true
}

// Reclaim ends a loan. After a failed one the block becomes a private copy, which
// late writes do not reach, and whose changes late readers do not see.
func (a *Arena) Reclaim(buf []byte, failed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	b := a.holder(buf)
	if b == nil {
		return
	}
	if b.lent, b.shown = false, max(b.shown-1, 0); !failed || b.private {
		return
	}
	b.private = true
	// Copying by page faults loses no write that this process makes meanwhile.
	pages := unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(&buf[0]), -int(addressOf(buf)-b.start))), b.size)
	if mapOver(pages, a.file, b.offset, false) == nil && !copyOnWrite(pages) {
		for i := 0; i < len(pages); i += os.Getpagesize() {
			atomic.AddUint32((*uint32)(unsafe.Pointer(&pages[i])), 0)
		}
	}
}

// Share passes the file to another process.
func (a *Arena) Share(conn *net.UnixConn) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file == nil {
		return errors.New("the arena is empty")
	}
	return SendFile(conn, a.file)
}

// Close ends allocation. The file is closed with the last block.
func (a *Arena) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	a.closeIfDone()
}

func (a *Arena) closeIfDone() {
	if a.closed && len(a.blocks) == 0 && a.file != nil {
		_ = a.file.Close()
		a.file = nil
	}
}
