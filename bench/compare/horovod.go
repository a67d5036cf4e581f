package main

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
)

// horovod returns script under the Python and the MPI of the environment in dir,
// with Horovod's default settings. Each rank has a second thread, so binding may
// help or harm: it runs both ways.
func horovod(ctx context.Context, dir, script string, ranks int) ([]contender, error) {
	bin, err := filepath.Abs(filepath.Join(dir, "bin"))
	if err != nil {
		return nil, err
	}
	python, mpirun := filepath.Join(bin, "python"), filepath.Join(bin, "mpirun")
	version, err := output(ctx, nil, python, "-c", "import importlib.metadata as m; print(m.version('horovod'))")
	if err != nil {
		return nil, err
	}
	settings, _, err := identify(ctx, mpirun)
	if err != nil {
		return nil, err
	}
	peer := func(name string, unbound bool) contender {
		return contender{name: name, peer: true, command: func(j job) (env, argv []string) {
			env, flags := settings(j.transport, unbound)
			return env, slices.Concat([]string{mpirun, "-np", strconv.Itoa(j.ranks)}, flags,
				[]string{python, script, fmt.Sprint(j.budget.Seconds())}, j.workloads)
		}}
	}
	all := []contender{peer("Horovod "+version, true)}
	if ranks <= runtime.NumCPU() {
		all = append(all, peer("Horovod "+version+", bound", false))
	}
	return all, nil
}
