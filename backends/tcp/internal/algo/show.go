package algo

import (
	"encoding/binary"
	"slices"

	"github.com/kolo-go/kolo/internal/kernel"
)

// Between two ranks of a host, a long transfer begins with one word from the sender: one more than the offset of
// its data in its arena, or 0. The receiver of an offset copies the data from there if it can, and answers
// with a byte that says whether it has. What it has not taken follows on the link.

// showsMessage reports whether a message of n bytes begins so, which both ends must judge alike. It does
// only if it is too long for the link to hold, since its sender has to wait for the receiver anyway. a is nil for a stream.
func (a *Arenas) showsMessage(n int) bool { return a != nil && n > ringPieces*pieceSize }

// show sends that word, and reports whether buf is on loan. If so wasTaken must follow, also after an error.
func (a *Arenas) show(l Link, buf []byte) (shown bool, _ error) {
	word, err := l.Reserve(8)
	if err != nil {
		return false, err
	}
	offset, shown := a.Lend(buf, false)
	if binary.LittleEndian.PutUint64(word, 0); shown {
		binary.LittleEndian.PutUint64(word, uint64(offset)+1)
	}
	return shown, l.Commit()
}

// wasTaken ends a loan. Unless the call has failed already, it waits for the answer.
func (a *Arenas) wasTaken(l Link, buf []byte, err error) (taken bool, _ error) {
	if err == nil {
		var answer []byte
		if answer, err = l.Peek(1); err == nil {
			taken = answer[0] != 0
			l.Discard(1)
		}
	}
	a.Reclaim(buf, err != nil)
	return taken, err
}

// take reads the word, and reports whether it has filled buf from the sender's arena. result is as for kernel.Copy.
func (a *Arenas) take(l Link, buf []byte, from, result int) (taken bool, _ error) {
	word, err := l.Peek(8)
	if err != nil {
		return false, err
	}
	offset := int(binary.LittleEndian.Uint64(word)) - 1
	if l.Discard(8); offset < 0 {
		return false, nil
	}
	arena, err := a.view(from, offset+len(buf))
	if err != nil {
		return false, err
	}
	if arena != nil {
		kernel.Copy(buf, arena[offset:], result)
	}
	answer, err := l.Reserve(1)
	if err != nil {
		return false, err
	}
	if answer[0] = 0; arena != nil {
		answer[0] = 1
	}
	return arena != nil, l.Commit()
}

// showParts moves those long parts of an alltoall that lie in arenas. It returns the lists without them.
func (g *Group) showParts(recv, send [][]byte) (recvLeft, sendLeft [][]byte, err error) {
	d := &g.direct
	if _, err := g.open(0, nil); err != nil {
		return nil, nil, err
	}
	recvLeft, sendLeft = kernel.Grow(&d.left[0], g.size), kernel.Grow(&d.left[1], g.size)
	copy(recvLeft, recv)
	copy(sendLeft, send)
	shown := kernel.Grow(&d.shown, g.size)
	clear(shown)
	var l Link
	result := lengthOf(recv)
	for distance := 1; distance < g.size && err == nil; distance++ {
		if to := g.all.at(distance); len(send[to]) >= leastDirect {
			if l, err = g.link(to); err == nil {
				shown[to], err = d.show(l, send[to])
			}
		}
	}
	for distance := 1; distance < g.size && err == nil; distance++ {
		if from, taken := g.all.at(-distance), false; len(recv[from]) >= leastDirect {
			if l, err = g.link(from); err == nil {
				taken, err = d.take(l, recv[from], from, result)
			}
			if taken {
				recvLeft[from] = nil
			}
		}
	}
	if err == nil && slices.Contains(shown, true) { // while the others finish
		kernel.Copy(recv[g.rank], send[g.rank], result)
		sendLeft[g.rank] = nil
	}
	for to := range g.size {
		if taken := false; shown[to] {
			if taken, err = d.wasTaken(g.links[to], send[to], err); taken {
				sendLeft[to] = nil
			}
		}
	}
	return recvLeft, sendLeft, err
}
