package driver

import "context"

// Native is a Conn over a library that has calls of its own for these two, which
// are then the ones that ranks of other programs can take part in.
type Native interface {
	// Barrier returns once all ranks have called it. It is used only with the agreement check off.
	Barrier(ctx context.Context) error

	// AllToAllEqual is [AllToAller.AllToAll] on parts of one length, which lie end to end in src and in dst.
	AllToAllEqual(ctx context.Context, dst, src []byte) error
}
