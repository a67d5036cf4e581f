package env

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// claimedVar tells a rank's descendants which variables describe that rank and not
// them. It holds the rank's process ID, and a digest of each launcher's variables.
const claimedVar = "KOLO_CLAIMED"

// ownVariables lead to the job under any launcher.
var ownVariables = []string{SecretVar, SecretFileVar, RendezvousVar, CoordinatorVar, "HOROVOD_SECRET_KEY"}

// claim is what this process has taken out of its environment.
var claim = struct {
	sync.Mutex
	given     []string          // the environment that the process started with
	ancestor  []string          // the fields of claimedVar in it
	variables map[string]string // that were taken
	sockets   []int             // that were marked close-on-exec
	made      bool              // Claim has been called
	lent      bool              // MPI is starting, and has its variables back
	mpiRuns   bool              // MPI has started
}{given: os.Environ(), ancestor: strings.Fields(os.Getenv(claimedVar)), variables: map[string]string{}}

// Getenv is [os.Getenv], but also knows the variables that [Claim] has taken.
func Getenv(name string) string {
	claim.Lock()
	defer claim.Unlock()
	if text, set := os.LookupEnv(name); set {
		return text
	}
	return claim.variables[name]
}

// Claim keeps this rank's children from joining the job in its name, and from learning the secret. It takes
// the variables that lead to the job out of the environment, and marks the others as
// this process's. Variables that the program has set itself are only marked.
// mpiRuns says that MPI has started, and needs its variables no more.
func Claim(mpiRuns bool) {
	claim.Lock()
	defer claim.Unlock()
	claim.made, claim.mpiRuns = true, claim.mpiRuns || mpiRuns
	takeAll()
}

// takeAll moves the private variables from the environment into claim, and sets claimedVar. The caller holds the lock.
func takeAll() {
	private := slices.Clone(ownVariables)
	if !claim.lent && (claim.mpiRuns || !hasMPILibrary()) {
		private = append(private, mpiVariables...)
	}
	for _, k := range launchers {
		if os.Getenv(k.rank)+os.Getenv(k.size) != "" && (k.marker == "" || os.Getenv(k.marker) != "") {
			private = append(private, k.private...)
		}
	}
	if os.Getenv("PMI_FD")+os.Getenv("PMI_PORT")+os.Getenv("PALS_FD") != "" {
		claimSockets()
	}
	for _, v := range claim.given {
		if name, text, _ := strings.Cut(v, "="); matches(private, name) && os.Getenv(name) == text {
			claim.variables[name] = text
			_ = os.Unsetenv(name) // it does not fail on Unix
		}
	}
	mark := []string{strconv.Itoa(os.Getpid())}
	for _, k := range launchers {
		if digest := k.digest(os.Getenv); digest != "" {
			mark = append(mark, digest)
		}
	}
	_ = os.Setenv(claimedVar, strings.Join(mark, " ")) // the name is well formed
}

// matches reports whether a variable fits a pattern. PMIX_MCA_* are the user's settings, and never do.
func matches(patterns []string, name string) bool {
	return !strings.HasPrefix(name, "PMIX_MCA_") && slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(pattern, name) // the patterns are well formed
		return ok
	})
}

// LendToMPI puts MPI's variables back into the environment for as long as it takes to start.
func LendToMPI() (started func()) {
	claim.Lock()
	defer claim.Unlock()
	claim.lent = true
	for name, text := range claim.variables {
		if _, set := os.LookupEnv(name); !set && matches(mpiVariables, name) {
			_ = os.Setenv(name, text) // it was there before
		}
	}
	return func() {
		claim.Lock()
		defer claim.Unlock()
		claim.lent, claim.mpiRuns = false, true
		if claim.made {
			takeAll()
		}
	}
}

// hasMPILibrary reports whether other code in this process may yet start MPI, which
// without its variables would be a world of one.
func hasMPILibrary() bool {
	mapped, _ := os.ReadFile("/proc/self/maps") // only Linux tells
	return strings.Contains(string(mapped), "/libmpi")
}

// claimSockets closes the inherited sockets in children. MPICH's launcher leaves a rank not
// only its own connection, but those of the launcher's processes too.
func claimSockets() {
	open, _ := os.ReadDir("/dev/fd") // without it, children lack the variables that name them all the same
	for _, entry := range open {
		var stat syscall.Stat_t
		fd, err := strconv.Atoi(entry.Name())
		if err != nil || fd <= syscall.Stderr || syscall.Fstat(fd, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFSOCK {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			syscall.CloseOnExec(fd)
			claim.sockets = append(claim.sockets, fd)
		}
	}
}

// Claimed reports whether fd is an inherited socket that [Claim] keeps from children.
func Claimed(fd int) bool {
	claim.Lock()
	defer claim.Unlock()
	return slices.Contains(claim.sockets, fd)
}

// digest stands for the values of a launcher's variables. It is empty if none is set.
func (k *launcher) digest(get func(string) string) string {
	text := joinVariables(get, slices.Concat([]string{k.rank, k.size, k.marker}, k.id))
	if text == "" {
		return ""
	}
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(k.name+text)))
}

// isInherited reports whether a launcher's variables are as an ancestor left them when it joined the job.
func (k *launcher) isInherited() bool {
	return len(claim.ancestor) > 0 && slices.Contains(claim.ancestor[1:], k.digest(Getenv))
}

// lostInExec returns an error for a rank that has called exec after [Claim]. It is still that rank,
// so it must not run alone, but it no longer has the variables that lead to its job.
func lostInExec() error {
	if len(claim.ancestor) == 0 || claim.ancestor[0] != strconv.Itoa(os.Getpid()) {
		return nil
	}
	return errors.New(claimedVar + " says that this process joined a job before it called exec: " +
		"to join again, pass exec the environment from before Init; " + RunAlone)
}
