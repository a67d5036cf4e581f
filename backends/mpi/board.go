package mpi

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"math/bits"
	"os"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/kolo-go/kolo/internal/libmpi"
	"github.com/kolo-go/kolo/internal/shm"
)

// A board is shared memory through which the ranks of one node swap the frames of
// an exchange, in a third of the time that calls into MPI take. It starts with a
// page that identifies it. Then each rank has, for each partner, a slot for odd
// steps and one for even: no rank can be two steps ahead of another.
type board []byte

const (
	slotSize = 4096 // the step, then a frame
	_        = uint(slotSize - 8 - libmpi.PairSize)

	// boardAfter is the number of exchanges after which a communicator is worth a board.
	boardAfter = 16
)

func boardSize(ranks int) int { return (1 + 2*ranks*bits.Len(uint(ranks-1))) * slotSize }

// slot returns where one rank leaves its frame of a step for another. Partners differ in one bit.
func (c *conn) slot(from, to int) (step *atomic.Uint64, frame []byte) {
	pair := from*bits.Len(uint(c.size-1)) + bits.TrailingZeros(uint(from^to))
	slot := c.board[(1+2*pair+int(c.step&1))*slotSize:][:slotSize]
	return (*atomic.Uint64)(unsafe.Pointer(&slot[0])), slot[8:]
}

// swapOnBoard is swapFrames without MPI. The guard keeps MPI working during a long wait.
func (c *conn) swapOnBoard(to, from int, guard func() error) error {
	f := &c.frames
	if to != nobody {
		step, frame := c.slot(c.rank, to)
		copy(frame, f.own)
		step.Store(c.step)
	}
	if from == nobody {
		return nil
	}
	step, frame := c.slot(from, c.rank)
	err := await(c.patient(), func() (bool, error) { return step.Load() == c.step, nil }, guard)
	if err == nil {
		copy(f.In[:len(f.own)], frame)
	}
	return err
}

// seekBoard gives the communicator a board if all its ranks can map one, which rank 0 offers
// by its process and descriptor. It takes two exchanges, and keeps the payload of the next.
func (c *conn) seekBoard(ctx context.Context) error {
	if c.size == 1 || c.topology.NNodes() > 1 {
		return nil
	}
	kept := bytes.Clone(c.frames.own[headerSize:])
	defer func() { copy(c.payload(len(kept)), kept) }()

	var b board
	offer, own := make([]byte, 24), 0 // process, descriptor, random bytes
	if c.rank == 0 && c.cfg.SharedMemory {
		if file, err := shm.Create(boardSize(c.size)); err == nil {
			defer file.Close() //nolint:errcheck // the mappings keep the memory
			binary.NativeEndian.PutUint32(offer, uint32(os.Getpid()))
			binary.NativeEndian.PutUint32(offer[4:], uint32(file.Fd()))
			_, _ = rand.Read(offer[8:])             // it never fails
			b, _ = shm.Map(file, boardSize(c.size)) // nil on failure, which the others hear of
			copy(b, offer)
			own = len(offer)
		}
	}
	err := c.share(ctx, 0, offer, 0, own)
	if err == nil {
		if c.rank != 0 && c.cfg.SharedMemory {
			b = openBoard(offer, boardSize(c.size))
		}
		lacking := c.payload(1)
		if lacking[0] = 0; b == nil {
			lacking[0] = 1
		}
		if err = c.exchange(ctx, 0, orBytes); err == nil && lacking[0] == 0 {
			c.board = b
			return nil
		}
	}
	shm.Unmap(b)
	return err
}

// openBoard returns nil if the offer is out of reach, as it is from another container.
func openBoard(offer []byte, size int) board {
	path := fmt.Sprintf("/proc/%d/fd/%d", binary.NativeEndian.Uint32(offer), binary.NativeEndian.Uint32(offer[4:]))
	if target, _ := os.Readlink(path); !strings.HasPrefix(target, "/memfd:kolo") {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	defer file.Close() //nolint:errcheck // the mapping keeps the memory
	start := make([]byte, len(offer))
	if _, err := file.ReadAt(start, 0); err != nil || !bytes.Equal(start, offer) {
		return nil
	}
	b, _ := shm.Map(file, size) // nil on failure
	return b
}
