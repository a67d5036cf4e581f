package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
)

// koloTimeouts are the flags that also set a timeout of Kolo's own, so that they
// reach programs that do not use package hvd.
var koloTimeouts = map[string]string{
	"start-timeout":                     "KOLO_START_TIMEOUT",
	"gloo-timeout-seconds":              "KOLO_PEER_TIMEOUT",
	"stall-check-warning-time-seconds":  "KOLO_STALL_WARNING",
	"stall-check-shutdown-time-seconds": "KOLO_COLLECTIVE_TIMEOUT",
}

// variables returns what the flags add to the ranks' environment, each as NAME=value.
func (v flagValues) variables() []string {
	env := map[string]string{}
	for _, f := range runFlags {
		value, given := v[f.id()]
		if !given {
			continue
		}
		for name := range strings.FieldsSeq(f.variables) {
			env[name] = value
		}
		if name := koloTimeouts[f.id()]; name != "" {
			env[name] = v.duration(f.id()).String()
		}
	}
	if v.on("no-stall-check") {
		env["KOLO_STALL_WARNING"], env["KOLO_COLLECTIVE_TIMEOUT"] = "0s", "0s"
	}
	if level, given := v["log-level"]; given {
		env["KOLO_LOG_LEVEL"] = cmp.Or(map[string]string{"TRACE": "debug", "FATAL": "error"}[level], strings.ToLower(level))
	}
	if mebibytes, err := strconv.ParseFloat(v["fusion-threshold-mb"], 64); err == nil {
		env["HOROVOD_FUSION_THRESHOLD"] = strconv.FormatInt(int64(mebibytes*(1<<20)), 10)
	}
	if mark, given := v["timeline-mark-cycles"]; given && cmp.Or(v["timeline-filename"], os.Getenv("HOROVOD_TIMELINE")) != "" {
		env["HOROVOD_TIMELINE_MARK_CYCLES"] = mark
	}
	if v.on("tcp") {
		env["NCCL_IB_DISABLE"] = "1"
	}
	if v["mpi"] == switchOff {
		env["KOLO_BACKEND"], env["HOROVOD_CONTROLLER"], env["HOROVOD_CPU_OPERATIONS"] = "tcp", "gloo", "gloo"
	}
	if backend, given := v["backend"]; given {
		env["KOLO_BACKEND"] = backend
	}
	vars := slices.Sorted(maps.Keys(env))
	for i, name := range vars {
		vars[i] += "=" + env[name]
	}
	return vars
}

// inheritSeconds reads a variable of horovodrun's that stands for a flag.
func (v flagValues) inheritSeconds(id, variable string) error {
	text := os.Getenv(variable)
	if text == "" || v.has(id) || os.Getenv(koloTimeouts[id]) != "" {
		return nil
	}
	seconds, err := amount("", 0).clean(text)
	if err != nil {
		return fmt.Errorf("%s=%q: %w", variable, text, err)
	}
	v[id] = seconds
	return nil
}

// notice names, in one line, the flags that were given and have no effect. It is empty if there are none.
func (v flagValues) notice() string {
	var idle []string
	for _, f := range runFlags {
		switch id := f.id(); {
		case !v.has(id):
		case id == "cycle-time-ms":
			idle = append(idle, "--"+id+" (calls start at once, with no cycle)")
		case f.idle && v[id] == switchOff && f.opposites != "":
			idle = append(idle, f.opposites)
		case f.idle:
			idle = append(idle, "--"+id)
		case !v.on("mpi") && slices.Contains([]string{"mpirun", "mpi-args", "binding-args"}, id):
			idle = append(idle, "--"+id+" (without --mpi)")
		}
	}
	if idle == nil {
		return ""
	}
	return "ignored, having no effect in Kolo: " + strings.Join(idle, ", ")
}
