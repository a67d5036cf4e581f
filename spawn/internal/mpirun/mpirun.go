// Package mpirun finds an MPI launcher and builds its command line. It knows two
// families: Open MPI, and Hydra, which is the launcher of MPICH and Intel MPI.
package mpirun

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/hostlist"
)

// Launcher is an installed mpirun.
type Launcher struct {
	Path    string
	OpenMPI bool // or else Hydra
	intel   bool // whose Hydra reads host:slots as a name
}

// Find looks up a launcher, and asks it which family it is of.
func Find(ctx context.Context, name string) (Launcher, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return Launcher{}, fmt.Errorf("--mpi needs an mpirun: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.WaitDelay = time.Second
	about, err := cmd.CombinedOutput()
	if openMPI, known := env.IsOpenMPI(string(about)); known {
		return Launcher{path, openMPI, strings.Contains(string(about), "Intel(R) MPI")}, nil
	}
	return Launcher{}, errors.Join(fmt.Errorf("%s is neither Open MPI's nor MPICH's: to --version it says %.200q", path, about), err)
}

// Job is what mpirun is to start.
type Job struct {
	Hosts   []hostlist.Host // each with its number of ranks
	Command []string
	Env     map[string]string      // mpirun's environment, to which CommandLine may add
	Forward func(name string) bool // whether a variable also goes to other hosts

	Args, BindingArgs []string // the user's own; if BindingArgs is nil, ranks are not bound
	Shell             []string // nil for mpirun's default
	Tags, Timestamps  bool
	OutputDir         string
	Interfaces        string // with commas between
}

// Told to stop, Open MPI kills its ranks a second after their SIGTERM, and a longer wait
// would also delay that SIGTERM. So it is asked only to forward relaySignal, which programs
// ignore, and a shell around each rank turns that into SIGTERM for the rank's process group.
//
// Open MPI also kills them once any fails, as a wrapper script does at SIGTERM. So after that signal
// the shell waits for all that the command started, which hold descriptor 9, and then exits with 0.
const (
	relaySignal = syscall.SIGURG
	relay       = `trap : TERM USR1 USR2; exec 8>&1; ` +
		`command -v "$0" >/dev/null || [ ! -x "./$0" ] || kolo_dir=./; ` + // mpirun looks in . too
		`{ trap : TERM USR1 USR2; (exec "$kolo_dir$0" "$@" 9>&1 >&8 8>&-); echo $?; } | ` +
		`{ trap '' TERM USR1 USR2; trap 'trap "" URG; kolo_stopped=1; kill -TERM -$$' URG; ` +
		`read -r status; [ "$kolo_stopped" ] || exit "${status:-1}"; while read -r _; do :; done; }`
)

// StopSignal returns the signal that makes mpirun ask its ranks to stop, and wait for them.
func (m Launcher) StopSignal(caught syscall.Signal) syscall.Signal {
	switch {
	case m.OpenMPI:
		return relaySignal
	case caught == syscall.SIGHUP: // MPICH's would die of it
		return syscall.SIGTERM
	}
	return caught
}

// variableName matches the variables that mpirun can forward, and shellName those that a shell then passes on.
var variableName, shellName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`), regexp.MustCompile(`^\w+$`)

// pastShell puts each variable that the relay's shell would drop, such as app.level, inside another. It returns
// the names to forward, and the words before the command that take the variables out again with no value on a command line.
func pastShell(vars map[string]string, names []string) (forwarded, prefix []string) {
	var references []string
	for _, name := range names {
		if !shellName.MatchString(name) {
			carrier := fmt.Sprint("KOLO_SPAWN_CARRIED_", len(references))
			vars[carrier], references = name+"="+vars[name], append(references, "${"+carrier+"}")
			name = carrier
		}
		forwarded = append(forwarded, name)
	}
	if references != nil {
		prefix = []string{"env", "-S", strings.Join(references, " ")}
	}
	return forwarded, prefix
}

// CommandLine returns mpirun's arguments for a job. Variables appear in them by name
// only, since any user of the host can read a command line.
func (m Launcher) CommandLine(j Job) (args []string, err error) {
	var slots, names []string
	size := 0
	for _, h := range j.Hosts {
		if strings.Contains(h.Name, ":") {
			return nil, fmt.Errorf("mpirun takes no IPv6 address such as %s: give the host's name", h.Name)
		}
		if size += h.Slots; m.intel {
			slots = append(slots, slices.Repeat([]string{h.Name}, h.Slots)...)
		} else {
			slots = append(slots, fmt.Sprint(h.Name, ":", h.Slots))
		}
	}
	for name := range j.Env {
		if variableName.MatchString(name) && j.Forward(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	switch {
	case slices.Contains(j.Command, ":"):
		return nil, errors.New(`mpirun would take the argument ":" for the start of another command`)
	case slices.ContainsFunc(j.Shell, func(word string) bool { return word == "" || strings.ContainsAny(word, " \t\n:") }):
		return nil, fmt.Errorf("mpirun would split the remote shell %q at a space or a colon: put it in a script", j.Shell)
	case m.OpenMPI:
		names, prefix := pastShell(j.Env, names)
		if prefix != nil && strings.Contains(j.Command[0], "=") {
			return nil, fmt.Errorf("under Open MPI, variables with dots in their names cannot reach a command with = in its own, such as %s", j.Command[0])
		}
		script := strings.Replace(relay, "(exec ", "(exec "+shellquote.Join(prefix...)+" ", 1)
		args, j.Command = openMPIArgs(j, strings.Join(slots, ","), names), append([]string{"/bin/sh", "-c", script}, j.Command...)
	default:
		args, err = hydraArgs(j, strings.Join(slots, ","), names, size)
	}
	if m.intel {
		args = append(args, "-ppn", "1") // one rank for each time that a host is named
	}
	return slices.Concat([]string{m.Path}, args, j.BindingArgs, j.Args, []string{"-np", strconv.Itoa(size)}, j.Command), err
}

func openMPIArgs(j Job, slots string, variables []string) []string {
	args := []string{"-H", slots}
	// Open MPI refuses an option that is given twice, so the user's own replaces ours.
	theirs := slices.Concat(j.BindingArgs, j.Args)
	add := func(wanted bool, option ...string) {
		name := option[0]
		if name == "--mca" {
			name = option[1]
		}
		same := func(word string) bool {
			word, _, _ = strings.Cut(word, "=")
			return strings.TrimLeft(word, "-") == strings.TrimLeft(name, "-")
		}
		if wanted && !slices.ContainsFunc(theirs, same) {
			args = append(args, option...)
		}
	}
	add(true, "--allow-run-as-root")
	add(true, "--mca", "ess_base_forward_signals", "SIGUSR1,SIGUSR2,SIGURG")
	add(j.BindingArgs == nil, "--bind-to", "none")
	add(j.BindingArgs == nil, "--map-by", "slot")
	add(j.Tags, "--tag-output")
	add(j.Timestamps, "--timestamp-output")
	add(j.OutputDir != "", "--output-filename", j.OutputDir)
	add(j.Interfaces != "", "--mca", "btl_tcp_if_include", j.Interfaces)
	if shell := j.Shell; shell != nil {
		// Open MPI 4 loses the last word of an agent that has several.
		add(true, "--mca", "plm_rsh_agent", shell[0])
		add(len(shell) > 1, "--mca", "plm_rsh_args", strings.Join(shell[1:], " "))
	}
	for _, name := range variables {
		args = append(args, "-x", name)
	}
	return args
}

// hydraArgs also makes the directories for output, which MPICH would not, and adds to the environment what it has no option for.
func hydraArgs(j Job, slots string, variables []string, size int) (args []string, err error) {
	args = []string{"-hosts", slots, "-genvlist", strings.Join(variables, ",")}
	j.Env["~KOLO_LAST"] = "1" // Hydra sends other hosts all but the last variable of its environment, which is sorted
	prefix := ""
	if j.Timestamps {
		prefix = "%t "
	}
	if j.Tags {
		prefix += "[%r] "
	}
	if prefix != "" {
		args = append(args, "-prepend-pattern", prefix)
	}
	if dir := j.OutputDir; dir != "" {
		for rank := range size {
			if err := os.MkdirAll(filepath.Join(dir, fmt.Sprint("rank.", rank)), 0o777); err != nil {
				return nil, err
			}
		}
		pattern := filepath.Join(strings.ReplaceAll(dir, "%", "%%"), "rank.%r")
		args = append(args, "-outfile-pattern", pattern+"/stdout", "-errfile-pattern", pattern+"/stderr")
	}
	if j.Interfaces != "" {
		first, _, _ := strings.Cut(j.Interfaces, ",")
		args = append(args, "-iface", first)
	}
	if shell := j.Shell; shell != nil {
		args = append(args, "-launcher", "rsh", "-launcher-exec", shell[0]) // as rsh, it gets no flags of ssh's
		j.Env["HYDRA_LAUNCHER_EXTRA_ARGS"] = strings.Join(shell[1:], " ")
	}
	return args, nil
}
