//go:build !linux

package spawn

// allowedCPUs is empty where processes cannot be bound.
func allowedCPUs() []int { return nil }
