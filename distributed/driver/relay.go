package driver

import "context"

// Relay is a world's Conn that carries short questions between ranks, beside
// all other calls and whatever the program is doing. With it, kolo status sees
// the ranks of other hosts. Its methods may be called from any goroutine, even
// after a failure and during Close.
type Relay interface {
	// Answer sets the function that answers other ranks' questions, on any goroutine.
	Answer(f func(question []byte) []byte)

	// Ask returns another rank's answer, which is nil if that has not called
	// Answer yet. The error wraps [ErrFinished] if the rank has closed or died.
	Ask(ctx context.Context, rank int, question []byte) ([]byte, error)
}
