package spawn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/kolo-go/kolo/distributed"
)

// packedError is an error on its way to another process.
type packedError struct {
	Message string
	Marks   []string // of every error that it is, by errors.Is

	// The first error of each of these types in its tree.
	Mismatch *distributed.MismatchError
	Panic    *PanicError
	Exit     *ExitError
	Signal   *SignalError
	Peer     *packedCause
	Rank     *packedCause
}

// packedCause is an error that names a rank and wraps another.
type packedCause struct {
	Rank int
	Host string
	Err  *packedError
}

// aliased lists the errors that others claim to be through an Is method.
var aliased = []error{
	context.Canceled, context.DeadlineExceeded, os.ErrDeadlineExceeded, errors.ErrUnsupported,
	fs.ErrNotExist, fs.ErrExist, fs.ErrPermission,
	distributed.ErrInvalid, distributed.ErrUnsupported, distributed.ErrBusy, distributed.ErrNotMember, distributed.ErrClosed,
}

// mark stands for an error's identity, which does not cross processes. It lets
// errors.Is find any sentinel, the program's own too.
func mark(err error) string { return fmt.Sprintf("%T:%v", err, err) }

func marks(err error) []string {
	all := []string{mark(err)}
	var causes []error
	switch err := err.(type) { //nolint:errorlint // this is the walk that errors.As would do
	case *remoteError:
		return slices.Clone(err.marks)
	case interface{ Unwrap() error }:
		causes = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = err.Unwrap()
	}
	for _, cause := range causes {
		if cause != nil {
			all = append(all, marks(cause)...)
		}
	}
	return all
}

func pack(err error) *packedError {
	if err == nil {
		return nil
	}
	p := &packedError{Message: err.Error(), Marks: marks(err)}
	for _, target := range aliased {
		if errors.Is(err, target) {
			p.Marks = append(p.Marks, mark(target))
		}
	}
	p.Mismatch, _ = errors.AsType[*distributed.MismatchError](err)
	p.Panic, _ = errors.AsType[*PanicError](err)
	p.Exit, _ = errors.AsType[*ExitError](err)
	p.Signal, _ = errors.AsType[*SignalError](err)
	if e, ok := errors.AsType[*distributed.PeerError](err); ok {
		p.Peer = &packedCause{e.Rank, e.Host, pack(e.Err)}
	}
	if e, ok := errors.AsType[*RankError](err); ok {
		p.Rank = &packedCause{e.Rank, e.Host, pack(e.Err)}
	}
	return p
}

func (p *packedError) unpack() error {
	if p == nil {
		return nil
	}
	e := &remoteError{message: p.Message, marks: p.Marks}
	keep := func(present bool, typed error) {
		if present {
			e.typed = append(e.typed, typed)
		}
	}
	keep(p.Mismatch != nil, p.Mismatch)
	keep(p.Panic != nil, p.Panic)
	keep(p.Exit != nil, p.Exit)
	keep(p.Signal != nil, p.Signal)
	if c := p.Peer; c != nil {
		e.typed = append(e.typed, &distributed.PeerError{Rank: c.Rank, Host: c.Host, Err: c.Err.unpack()})
	}
	if c := p.Rank; c != nil {
		e.typed = append(e.typed, &RankError{c.Rank, c.Host, c.Err.unpack()})
	}
	// An error that was not wrapped arrives as itself.
	for _, same := range slices.Concat(e.typed, aliased) {
		if mark(same) == p.Marks[0] {
			return same
		}
	}
	return e
}

// remoteError is an error that another process returned.
type remoteError struct {
	message string
	marks   []string
	typed   []error
}

func (e *remoteError) Error() string        { return e.message }
func (e *remoteError) Is(target error) bool { return slices.Contains(e.marks, mark(target)) }
func (e *remoteError) Unwrap() []error      { return e.typed }
