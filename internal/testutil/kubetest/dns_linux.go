package kubetest

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strings"

	"github.com/stretchr/testify/require"
)

// endpointSlice is what the real controller makes of a Service and of its pods' readiness.
type endpointSlice struct {
	Metadata  metadata
	Endpoints []struct {
		Addresses  []netip.Addr
		Hostname   string
		Conditions struct{ Ready bool }
	}
}

func (c *Cluster) onEndpoints(slice endpointSlice, gone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slices[slice.Metadata.UID] = slice; gone {
		delete(c.slices, slice.Metadata.UID)
	}
}

// resolve returns the addresses of a Service, or of a pod under it. It takes every Service for a headless one.
func (c *Cluster) resolve(name string) (found []netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, slice := range c.slices {
		service := slice.Metadata.Labels["kubernetes.io/service-name"] + "." + slice.Metadata.Namespace + ".svc.cluster.local."
		for _, endpoint := range slice.Endpoints {
			if endpoint.Conditions.Ready && (name == service || name == endpoint.Hostname+"."+service) {
				found = append(found, endpoint.Addresses...)
			}
		}
	}
	return found
}

// serveNames stands in for the cluster's DNS.
func (c *Cluster) serveNames() {
	conn, err := net.ListenPacket("udp", nodeAddr+":53")
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	c.background(func() error {
		for query := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(query)
			if err != nil {
				return err
			}
			_, _ = conn.WriteTo(c.answer(query[:n]), from) // the pod may be gone
		}
	})
}

// answer replies to a well-formed query of RFC 1035.
func (c *Cluster) answer(query []byte) []byte {
	const header, typeA, noSuchName = 12, 1, 3
	name, end := "", header
	for ; query[end] != 0; end += 1 + int(query[end]) {
		name += string(query[end+1:][:query[end]]) + "."
	}
	reply := append([]byte{query[0], query[1], 0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[header:end+5]...)
	addrs := c.resolve(strings.ToLower(name))
	switch {
	case len(addrs) == 0:
		reply[3] |= noSuchName
	case binary.BigEndian.Uint16(query[end+1:]) == typeA:
		reply[7] = byte(len(addrs))
		for _, addr := range addrs {
			// The question's name, its type and class, a life of 0 s, and 4 bytes of address.
			reply = append(append(reply, 0xc0, header, 0, typeA, 0, 1, 0, 0, 0, 0, 0, 4), addr.AsSlice()...)
		}
	}
	return reply
}
