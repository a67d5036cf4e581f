package driver

import "context"

type idleKey struct{}

// Idle marks a context for a [Messenger.Recv] that expects a long wait beside
// other work, so that the backend sleeps at once rather than spin.
func Idle(ctx context.Context) context.Context { return context.WithValue(ctx, idleKey{}, true) }

// IsIdle reports whether [Idle] marked ctx.
func IsIdle(ctx context.Context) bool { return ctx.Value(idleKey{}) != nil }
