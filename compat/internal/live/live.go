// Package live lists the worlds that compat packages have started in this
// process, so that one package can adopt another's.
package live

import (
	"slices"
	"sync"

	"github.com/kolo-go/kolo/distributed"
)

var (
	mu     sync.Mutex
	worlds []distributed.ComputationModel
)

// Add lists a world.
func Add(m distributed.ComputationModel) {
	mu.Lock()
	defer mu.Unlock()
	worlds = append(worlds, m)
}

// Close takes a world off the list, and closes it.
func Close(m distributed.ComputationModel) error {
	mu.Lock()
	worlds = slices.DeleteFunc(worlds, func(w distributed.ComputationModel) bool { return w == m })
	mu.Unlock()
	return m.Close()
}

// Oldest returns the world that was listed first, or nil.
func Oldest() distributed.ComputationModel {
	mu.Lock()
	defer mu.Unlock()
	if len(worlds) == 0 {
		return nil
	}
	return worlds[0]
}
