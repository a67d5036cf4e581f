// Package version tells which Kolo a program was built with.
package version

import "runtime/debug"

const module = "github.com/kolo-go/kolo"

// String returns the module's version, or "(devel)" for a build that records none.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
