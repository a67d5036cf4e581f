package spawn

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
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

// hostsOwn matches the variables that belong to the launcher's host or login.
var hostsOwn = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(` +
		`BASH_FUNC_.*|OLDPWD|PWD|SHLVL|_|HOME|USER|LOGNAME|SHELL|MAIL|HOSTNAME|TMPDIR|` +
		`SSH_.*|DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR|XDG_SESSION_.*|DBUS_SESSION_BUS_ADDRESS|KRB5CCNAME|` +
		`.*CUDA_VISIBLE_DEVICES|HOROVOD_SECRET_KEY|` +
		`KOLO_(HOST|BIND_ADDR|ADVERTISE_ADDR|RENDEZVOUS_BIND|SECRET_FILE))$`)
})

// forAnotherHost leaves out what a rank there must take from its own login.
func (env environment) forAnotherHost() environment {
	maps.DeleteFunc(env, func(name, _ string) bool { return hostsOwn().MatchString(name) })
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
