package spawn

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

// inflow is the launcher's end of a pipe from a rank.
type inflow struct{ file *os.File }

// finish makes Read return what the pipe holds and then end, although some
// process may still have the other end open.
func (p inflow) finish() { _ = p.file.SetReadDeadline(time.Now()) }

func (p inflow) Read(b []byte) (int, error) {
	n, err := p.file.Read(b)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	raw, err := p.file.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), b) }) // never blocks
	}
	if err == nil && n <= 0 {
		return 0, io.EOF
	}
	return n, err
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
