package spawn

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kolo-go/kolo/internal/settings"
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

// planRanks gives each of n ranks its host, its CPUs and all of its environment
// but the job's address and secret.
func planRanks(n int, cfg config) ([]*rank, error) {
	base, thisHost := inherited(), settings.Host()
	ranks, perHost := make([]*rank, n), map[string]int{}
	for i, share := range shareCores(n, cfg.bind) {
		env := maps.Clone(base)
		for _, vars := range cfg.env {
			for _, v := range vars(i) {
				name, value, ok := strings.Cut(v, "=")
				if !ok || name == "" || strings.ContainsRune(v, 0) {
					return nil, invalid("the variable %q is not of the form NAME=value", v)
				}
				env[name] = value
			}
		}
		if env["GOMAXPROCS"] == "" {
			env["GOMAXPROCS"] = strconv.Itoa(share.procs)
			env[ownMaxProcs] = env["GOMAXPROCS"]
		}
		host := cmp.Or(strings.TrimSpace(env[settings.EnvHost]), thisHost)
		env[settings.EnvLauncher] = "kolo"
		env[settings.EnvRank] = strconv.Itoa(i)
		env[settings.EnvWorldSize] = strconv.Itoa(n)
		env[settings.EnvLocalRank] = strconv.Itoa(perHost[host])
		perHost[host]++
		ranks[i] = &rank{id: i, host: host, env: env, cpus: share.cpus}
	}
	for _, r := range ranks {
		r.env[settings.EnvLocalSize] = strconv.Itoa(perHost[r.host])
	}
	return ranks, nil
}
