// Package runflags reads the command line of kolo run, which is horovodrun's with some of torchrun's flags.
//
// An option is one setting under all of its names. Its value comes from the command line or else from
// a key of the config file, horovodrun's YAML. It goes into a field of [Flags], into variables of the
// ranks' environment, or both. A switch is an option that is on or off, and may have opposites: names
// that turn it off. A scheduler's variables stand in for the options that place a launcher in its job.
//
// To add an option, give it a row in options.go and, if the launcher itself uses it, a field of [Flags].
// Rules between options go in check.go.
package runflags

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/kolo-go/kolo/internal/job/hostlist"
	"github.com/kolo-go/kolo/spawn"
)

// Flags lists the settings that a command line asks for. A field is zero, or nil, if nothing sets it.
type Flags struct {
	Help, Version, CheckBuild bool // with any of these, the rest is incomplete and unchecked
	DryRun, Verbose           bool

	Command []string
	Env     []string // for the ranks, each NAME=value: the options' variables, then those before the command
	Notice  string   // says that a scheduler has started other launchers, and names the options that have no effect

	Ranks       RankCount
	Hosts       []hostlist.Host // of --hosts or --hostfile
	RemoteShell []string        // with the flags for ssh
	Copy        bool
	NoBind      bool

	Nodes, NodeRank int    // of a job with one launcher on each host
	Master          string // host:port of launcher 0

	MaxRestarts, MaxRespawns int
	Elastic                  spawn.Elastic // without Discover; it counts only if [Flags.IsElastic]
	DiscoveryScript          string
	SlotsPerHost             int

	MPI    bool
	MPIRun spawn.MPI // without OnStart; it counts only if MPI is set

	OutputDir, Trace  string
	NoTag, Timestamps bool

	StartTimeout, ReportPeriod, GracePeriod *time.Duration
}

// RankCount is the value of -np.
type RankCount struct {
	N      int
	PerGPU bool // one rank for each visible GPU, in place of N
}

// IsElastic reports whether ranks may come and go.
func (f *Flags) IsElastic() bool { return f.Elastic.Min > 0 || f.DiscoveryScript != "" }

// parser holds the options, and the fields in which they store their values.
type parser struct {
	Flags
	options []*option
	byID    map[string]*option

	// Values that only go into other fields.
	configFile, hostList, hostfile string
	sshKey, masterAddr             string
	sshPort, masterPort            int
	assigned                       []string // the variables before the command
	place                          string   // what a scheduler says of this launcher
}

func newParser() *parser {
	p := &parser{byID: map[string]*option{}, masterPort: defaultMasterPort}
	p.options = p.table()
	for _, o := range p.options {
		p.byID[o.id()] = o
	}
	return p
}

// has reports whether an option was given.
func (p *parser) has(id string) bool { return p.byID[id].parsed != nil }

// Parse reads the arguments after "kolo run" and the files that they name, and checks that all fit together.
func Parse(args []string) (*Flags, error) {
	p := newParser()
	if err := p.readArgs(args); err != nil || p.Help || p.Version || p.CheckBuild {
		return &p.Flags, err
	}
	if p.configFile != "" {
		// The arguments are read again, since they override the file.
		if err := cmp.Or(readFile(p.configFile, p.readConfig), p.readArgs(args)); err != nil {
			return nil, err
		}
	}
	for len(p.Command) > 0 && assignment.MatchString(p.Command[0]) {
		p.assigned, p.Command = append(p.assigned, p.Command[0]), p.Command[1:]
	}
	if err := cmp.Or(p.inheritScheduler(), p.check(), p.inheritTimeouts(), p.readHosts()); err != nil {
		return nil, err
	}
	p.Env, p.Notice = append(p.variables(), p.assigned...), strings.Trim(p.place+"; "+p.notice(), "; ")
	p.Master = net.JoinHostPort(strings.Trim(p.masterAddr, "[] "), strconv.Itoa(p.masterPort))
	p.addSSHFlags()
	return &p.Flags, nil
}

var assignment = regexp.MustCompile(`^[A-Za-z_][\w.-]*=`)

// inheritTimeouts reads the variables of horovodrun's that stand for flags.
func (p *parser) inheritTimeouts() error {
	inherit := func(id, variable string, applies bool) error {
		if !applies {
			return nil
		}
		return p.inherit(id, variable, os.Getenv(variable))
	}
	return cmp.Or(
		inherit("elastic-timeout", "HOROVOD_ELASTIC_TIMEOUT", p.IsElastic()),
		inherit("start-timeout", "HOROVOD_START_TIMEOUT", os.Getenv("KOLO_START_TIMEOUT") == ""))
}

func (p *parser) readHosts() (err error) {
	switch {
	case p.hostList != "":
		if p.Hosts, err = hostlist.ParseList(p.hostList); err != nil {
			return fmt.Errorf("-H: %w", err)
		}
	case p.hostfile != "":
		return readFile(p.hostfile, func(name string, r io.Reader) error {
			if p.Hosts, err = hostlist.Parse(name, r, 1); err == nil && len(p.Hosts) == 0 {
				return fmt.Errorf("%s has no host with a slot", name)
			}
			return err
		})
	}
	return nil
}

func (p *parser) addSSHFlags() {
	var flags []string
	if p.sshPort != 0 {
		flags = append(flags, "-p", strconv.Itoa(p.sshPort))
	}
	if p.sshKey != "" {
		flags = append(flags, "-i", p.sshKey)
	}
	if flags != nil && p.RemoteShell == nil {
		p.RemoteShell = []string{"ssh"}
	}
	p.RemoteShell = append(p.RemoteShell, flags...)
}

func readFile(path string, read func(name string, r io.Reader) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // it was only read
	return read(path, f)
}
