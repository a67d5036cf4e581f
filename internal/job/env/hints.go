package env

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"net"
	"os/exec"
	"strings"

	"github.com/kolo-go/kolo/distributed/driver"
)

// This file turns [Hints] into an address, for ranks and for launchers alike.

// masterHints returns what MASTER_ADDR and MASTER_PORT say.
func masterHints() Hints {
	return Hints{Master: strings.Trim(value("MASTER_ADDR"), "[]"), MasterPort: value("MASTER_PORT")}
}

// SlurmAddress returns where a node is. Its name need not be a host's, and then Slurm is asked.
func SlurmAddress(ctx context.Context, node string) string {
	if _, err := net.DefaultResolver.LookupHost(ctx, node); err == nil {
		return node
	}
	out, _ := exec.CommandContext(ctx, "scontrol", "show", "node", node).Output() // dialing the name reports it
	for field := range strings.FieldsSeq(string(out)) {
		if addr, ok := strings.CutPrefix(field, "NodeAddr="); ok && addr != "" {
			return addr
		}
	}
	return node
}

// PortsFor returns a few ports that follow from a key. By default they lie below
// those that the kernel and Kubernetes hand out.
func PortsFor(key string, n driver.Network) []int {
	first, count := 20000, 9000
	if n.MinPort != 0 {
		first, count = n.MinPort, n.MaxPort-n.MinPort+1
	}
	sum := sha256.Sum256([]byte(key))
	ports := make([]int, min(count, 8))
	for i := range ports {
		ports[i] = first + (int(binary.BigEndian.Uint32(sum[:]))+i)%count
	}
	return ports
}
