package idist

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/kolo-go/kolo/compat/internal/agree"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/spawn"
)

// Config holds the keyword arguments of [Spawn] and [NewParallel]. Zero is unset.
type Config struct {
	NProcPerNode int
	// Spawning on several nodes goes through Hosts, as under ignite's horovod
	// backend. NNodes above 1 or NodeRank above 0 is an error without it.
	NNodes, NodeRank int
	// Hosts lists hosts and their slots, as in "localhost:4". A host other than
	// this one is [distributed.ErrUnsupported].
	Hosts string
	// MasterAddr and MasterPort are not needed, since spawned ranks meet at a free
	// port and a launcher names its own.
	MasterAddr string
	MasterPort int
	// InitMethod may only be "env://".
	InitMethod string

	SpawnOptions []spawn.Option
}

func (c Config) validate(backend string) error {
	if _, err := resolve(backend); err != nil {
		return err
	}
	switch {
	case min(c.NProcPerNode, c.NNodes, c.NodeRank) < 0:
		return agree.Invalid("NProcPerNode %d, NNodes %d and NodeRank %d must not be negative", c.NProcPerNode, c.NNodes, c.NodeRank)
	case c.MasterPort < 0 || c.MasterPort > 65535:
		return agree.Invalid("%d is not a port", c.MasterPort)
	case c.InitMethod != "" && c.InitMethod != "env://":
		return fmt.Errorf("%w: the init method %q; there is only env://", distributed.ErrUnsupported, c.InitMethod)
	case c.NProcPerNode == 0 && c.Hosts != "":
		return agree.Invalid("Hosts is for spawning, and needs NProcPerNode")
	case c.NProcPerNode == 0: // the launcher decides
		return nil
	case c.NodeRank >= max(c.NNodes, 1):
		return agree.Invalid("there is no node %d among %d; to spawn on several nodes, give Hosts", c.NodeRank, max(c.NNodes, 1))
	case c.Hosts != "":
		return c.validateHosts()
	case c.NNodes > 1:
		return agree.Invalid("to spawn on %d nodes, give Hosts", c.NNodes)
	}
	return nil
}

// validateHosts is the one place that confines spawning to this host.
func (c Config) validateHosts() error {
	slots := 0
	for entry := range strings.SplitSeq(c.Hosts, ",") {
		host, n := strings.TrimSpace(entry), 1
		var err error
		if i := strings.LastIndexByte(host, ':'); i > strings.LastIndexByte(host, ']') {
			n, err = strconv.Atoi(host[i+1:])
			host = host[:i]
		}
		if err != nil || n < 1 || host == "" {
			return agree.Invalid("%q in Hosts is not of the form host:slots", entry)
		}
		if !isThisHost(host) {
			return fmt.Errorf("%w: spawning on %s, which is not this host; start the ranks with a launcher, and call Initialize",
				distributed.ErrUnsupported, host)
		}
		slots += min(n, c.NProcPerNode)
	}
	switch {
	case c.NNodes > 1:
		return agree.Invalid("NNodes is %d, but Hosts names only this one", c.NNodes)
	case slots < c.NProcPerNode:
		return agree.Invalid("Hosts has %d slots for %d ranks", slots, c.NProcPerNode)
	}
	return nil
}

// isThisHost goes by the name alone, and looks nothing up.
func isThisHost(host string) bool {
	if addr, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return addr.IsLoopback()
	}
	name, _ := os.Hostname() // an error leaves it empty
	return strings.EqualFold(host, "localhost") || strings.EqualFold(host, name)
}
