// Package registry holds the backends of this program, for Init and for
// backends that are built on others.
package registry

import (
	"maps"
	"slices"
	"sync"

	"github.com/kolo-go/kolo/distributed/driver"
)

var (
	mu      sync.Mutex
	openers = make(map[string]driver.Opener)
)

// Set registers a backend, or removes it if open is nil.
func Set(name string, open driver.Opener) {
	mu.Lock()
	defer mu.Unlock()
	if openers[name] = open; open == nil {
		delete(openers, name)
	}
}

// Opener returns a backend, or nil if it is not in this program.
func Opener(name string) driver.Opener {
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
