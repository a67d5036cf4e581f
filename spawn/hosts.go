package spawn

import (
	"time"

	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/job/netaddr"
)

// Host is a machine, and how many ranks it may take.
type Host struct {
	Name  string // as the remote shell knows it
	Slots int
}

// WithHosts runs the ranks on these hosts, which fill in the order given. Hosts
// other than this one are reached through the remote shell, and need this program
// and the current directory at the same paths as here, unless [WithCopy] is on.
func WithHosts(hosts ...Host) Option { return func(c *config) { c.hosts = hosts } }

// WithRemoteShell replaces "ssh" as the command that reaches a host. It gets two
// more arguments: the host's name, and a command line for a shell there. If the
// program is named ssh, it is also told never to prompt.
func WithRemoteShell(argv ...string) Option {
	return func(c *config) { c.shell, c.customShell = argv, true }
}

// WithCopy says whether a host that lacks the program gets a copy of it for the
// length of the job. The default is false.
func WithCopy(on bool) Option { return func(c *config) { c.copy = on } }

// WithStartTimeout sets how long a remote host has to answer, how long the launchers
// of [WithNode] wait for each other, and how long ranks wait for a respawned one's Init.
// The default is KOLO_START_TIMEOUT, or else 30 s for a host and 5 minutes for the rest. 0 is no limit.
func WithStartTimeout(d time.Duration) Option { return func(c *config) { c.startTimeout = &d } }

// WithNode makes this launcher one of several, each started on its own host, that
// run one job. The number of ranks is then this host's. The launcher whose rank is
// 0 listens at master, a host:port, where the others find it. All need the same
// KOLO_SECRET or KOLO_SECRET_FILE.
//
// Launchers that bring workers to a coordinator do not meet, and ignore master. Each must have as many ranks.
func WithNode(rank, nodes int, master string) Option {
	return func(c *config) { c.node = &node{nodes, rank, master} }
}

type node struct {
	count, rank int
	master      string
}

func (c config) hasPeers() bool { return c.node != nil && c.node.count > 1 && c.coordinator == "" }

func (c config) checkHosts() error {
	switch n := c.node; {
	case len(c.shell) == 0 || c.shell[0] == "":
		return errs.Invalid("the remote shell is empty")
	case c.startTimeout != nil && *c.startTimeout < 0:
		return errs.Invalid("the start timeout is negative: %v", *c.startTimeout)
	case n == nil:
	case len(c.hosts) > 0:
		return errs.Invalid("a job has either a list of hosts or a launcher on each node, not both")
	case n.count < 1 || n.count > maxRanks:
		return errs.Invalid("the number of nodes must be from 1 to %d, not %d", maxRanks, n.count)
	case n.rank < 0 || n.rank >= n.count:
		return errs.Invalid("the node rank must be from 0 to %d, not %d", n.count-1, n.rank)
	case c.hasPeers():
		if host, _, err := netaddr.SplitPort(n.master); err != nil {
			return errs.Invalid("the master address %w", err)
		} else if host == "" {
			return errs.Invalid("the master address %q has no host", n.master)
		}
	}
	return nil
}
