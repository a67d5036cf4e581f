package driver

import (
	"errors"
	"fmt"
)

var (
	// ErrDiffers is a [Checker]'s report that the ranks made different calls.
	ErrDiffers = errors.New("kolo: ranks made different calls")

	// ErrFinished is the cause in the [PeerError] for a rank that closed early.
	ErrFinished = errors.New("it finished and closed its model while others still need it " +
		"(if ranks have uneven amounts of data, use Join)")
)

// PeerError reports that a call failed because of another rank.
type PeerError struct {
	Rank int    // the rank that was lost, counted in the model that failed
	Host string // where it ran
	Err  error  // what became of it
}

func (e *PeerError) Error() string {
	return fmt.Sprintf("lost rank %d on %s: %v", e.Rank, e.Host, e.Err)
}

// Unwrap returns the cause.
func (e *PeerError) Unwrap() error { return e.Err }
