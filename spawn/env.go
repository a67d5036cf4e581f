package spawn

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/kolo-go/kolo/internal/place"
)

// ownMaxProcs repeats a GOMAXPROCS that a launcher set, so that a nested launcher
// can tell it from the user's.
const ownMaxProcs = "KOLO_SPAWN_GOMAXPROCS"

type environment map[string]string

func inherited() environment {
	env := environment{}
	for _, v := range os.Environ() {
		if name, value, ok := strings.Cut(v, "="); ok {
			env[name] = value
		}
	}
	if env["GOMAXPROCS"] == env[ownMaxProcs] {
		delete(env, "GOMAXPROCS")
	}
	delete(env, ownMaxProcs)
	return env
}

// forSelf adapts the environment to another run of this program. Built with the
// race detector, it would otherwise sleep for a second as it exits.
func (env environment) forSelf() environment {
	env["GORACE"] = strings.TrimSpace("atexit_sleep_ms=0 " + env["GORACE"])
	return env
}

func (env environment) list() []string {
	vars := slices.Sorted(maps.Keys(env))
	for i, name := range vars {
		vars[i] = name + "=" + env[name]
	}
	return vars
}

// forAnotherHost leaves out what a rank there must take from its own login.
func (env environment) forAnotherHost() environment {
	maps.DeleteFunc(env, func(name, _ string) bool { return place.StaysBehind(name) })
	return env
}

// optionEnv returns the variables that the options give rank 0.
func (c config) optionEnv() environment {
	env := environment{}
	for _, vars := range c.env {
		for _, v := range vars(0) {
			name, value, _ := strings.Cut(v, "=")
			env[name] = value
		}
	}
	return env
}
