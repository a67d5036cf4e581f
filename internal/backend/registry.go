// Package backend is what package distributed shares with Kolo's own backends and
// upper layers, beyond the public contract of package driver. It is free to change.
//
// It has four parts. The registry maps a backend's name to its [Opener]. [Options]
// are the arguments of Init, of which a few can be set only from inside this module.
// [Hooks] are the extra abilities of a backend's Conn. [Internals] are the private
// parts of a model.
package backend

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/job/env"
)

// Config is the public configuration, and what else the launcher has told this process.
type Config struct {
	driver.Config
	Hints env.Hints

	// Saw, unless it is nil, takes what the backend has itself seen of a rank of
	// the world: that its process has ended, or else that it was out of reach. It does not block.
	Saw func(rank int, died bool)
}

// Launch returns the job together with its hints.
func (c *Config) Launch() env.Launch { return env.Launch{Job: c.Job, Hints: c.Hints} }

// Opener is a [driver.Opener] that is given the launcher's hints too.
type Opener func(ctx context.Context, cfg Config) (driver.Conn, error)

var (
	mu      sync.Mutex
	openers = make(map[string]Opener)
)

// Register adds or replaces a backend, or removes it if open is nil.
func Register(name string, open Opener) {
	mu.Lock()
	defer mu.Unlock()
	if open == nil {
		delete(openers, name)
	} else {
		openers[name] = open
	}
}

// Lookup returns a backend, or nil if it is not in this program.
func Lookup(name string) Opener {
	mu.Lock()
	defer mu.Unlock()
	return openers[name]
}

// Names returns the sorted names of the backends.
func Names() []string {
	mu.Lock()
	defer mu.Unlock()
	return slices.Sorted(maps.Keys(openers))
}
