package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/errs"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/netaddr"
)

// mostRanks is about the most whose peer infos fit in one frame.
const mostRanks = 1 << 16

// choose picks the discovery, or refuses a job that would otherwise fail only at the start timeout.
func choose(job env.Launch, n driver.Network) (*discovery, error) {
	if job.Size > mostRanks {
		return nil, errs.Invalid("a job has at most %d ranks, not %d", mostRanks, job.Size)
	}
	h := &job.Hints
	if h.OneHost && h.Key == "" && h.PMI != 0 {
		h.Key = keyOfPMI(h.PMI)
	}
	local := h.OneHost || h.Master != "" && !spansHosts(h.Master, n)
	switch {
	case local && h.Key != "" && job.Rendezvous == "":
		return throughFile(h.Key), nil // which makes a secret of its own
	case h.SecretErr != nil:
		return nil, badSecret(job)
	case job.Rendezvous != "":
		return atAddress(job, n, job.Rendezvous, env.RendezvousVar)
	case h.PMI != 0:
		return throughPMI(job, n), nil
	case h.Store != "":
		return throughStore(job), needSecret(job)
	case h.MasterPort != "" && (local || h.Master != "" || h.SlurmNode != ""):
		if h.Master == "" && !local {
			_, port, err := netaddr.SplitPort(":" + h.MasterPort)
			if err != nil {
				return nil, errs.Invalid("MASTER_PORT: %w", err)
			}
			return atHost(job, n, []int{port}), needSecret(job)
		}
		return atAddress(job, n, net.JoinHostPort(cmp.Or(h.Master, "localhost"), h.MasterPort), "MASTER_ADDR and MASTER_PORT")
	case h.Key != "" && cmp.Or(h.Master, h.SlurmNode) != "":
		return atHost(job, n, env.PortsFor(h.Key, n)), needSecret(job)
	}
	more := ""
	if h.Advice != "" {
		more = "; " + h.Advice
	}
	if job.Secret == "" {
		more += "; across hosts they also need a secret: " + env.MakeSecret
	}
	return nil, errs.Invalid("%s started %d ranks, which need a place to meet: give them all %s (a free host:port on rank 0's host), "+
		"or MASTER_ADDR and MASTER_PORT%s", job.Launcher, job.Size, env.RendezvousVar, more)
}

// spansHosts reports whether a job that meets at a list of addresses may have ranks elsewhere.
func spansHosts(list string, n driver.Network) bool {
	return !netaddr.AllLoopback(list + "," + n.RendezvousBind + "," + n.BindAddress + "," + n.AdvertisedAddress)
}

func needSecret(job env.Launch) error {
	if job.Secret != "" {
		return nil
	}
	return errs.Invalid("%s started %d ranks that may span hosts, and has no private way to give them a secret: "+
		"%s (ranks of one host need none if they meet at 127.0.0.1)", job.Launcher, job.Size, env.MakeSecret)
}

// badSecret returns the error for a secret that could not be read, or was refused.
func badSecret(job env.Launch) error {
	err := job.Hints.SecretErr
	if job.Hosted && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
		return errs.Invalid("%w; kolo run --mpi passes the secret in a file that every host needs: where hosts share no home directory, %s",
			err, env.MakeSecret)
	}
	return errs.Invalid("%w", err)
}

// atAddress meets at a list of addresses that all ranks were given.
func atAddress(job env.Launch, n driver.Network, list, source string) (*discovery, error) {
	d := &discovery{acrossHosts: job.Hints.SpansHosts || !job.Hints.OneHost && spansHosts(list, n), secret: keyed(job)}
	addrs := netaddr.Split(list)
	if len(addrs) == 0 {
		addrs = []string{list}
	}
	for i, addr := range addrs {
		host, port, err := netaddr.SplitPort(addr)
		if err != nil {
			return nil, errs.Invalid("the rendezvous (%s): %w", source, err)
		}
		switch {
		case job.Hosted:
		case !d.acrossHosts && net.ParseIP(host).IsLoopback():
			if i == 0 {
				d.bind = host
			}
		case !d.acrossHosts:
			addrs[i] = here("", port)
		case isOwnName(job, host) && n.RendezvousBind == "":
			addrs[i] = here(n.BindAddress, port)
		}
		if i == 0 {
			d.ports = []int{port}
		}
	}
	if !d.acrossHosts && job.Secret == "" && !job.Hosted {
		return throughFile(strings.TrimSpace(fmt.Sprint(job.Hints.Key, " port ", d.ports[0]))), nil
	}
	d.find = known(endpoint{strings.Join(addrs, ","), d.secret})
	return d, needSecret(job)
}

// isOwnName spares a look-up that often fails, or gives an address of no use.
func isOwnName(job env.Launch, host string) bool {
	name, _ := os.Hostname()
	if onFirstNode := job.Hints.SlurmNode == job.Host; onFirstNode && host == job.Host {
		return true
	}
	return net.ParseIP(host) == nil && strings.EqualFold(host, name)
}

// atHost meets on a known host, at the first of some ports that is free there.
func atHost(job env.Launch, n driver.Network, ports []int) *discovery {
	d := &discovery{acrossHosts: true, onSlurmNode: job.Hints.Master == "", ports: ports, secret: keyed(job), mayBeStale: len(ports) > 1}
	if _, port, err := netaddr.SplitPort(n.RendezvousBind); err == nil && d.mayBeStale {
		d.ports, d.mayBeStale = []int{port}, false
	}
	host, settled := cmp.Or(job.Hints.Master, job.Hints.SlurmNode), job.Hints.Master != ""
	if isOwnName(job, host) {
		host, _, _ = net.SplitHostPort(here(n.BindAddress, 0))
		settled = true
	}
	d.find = func(ctx context.Context) (endpoint, error) {
		if !settled {
			host, settled = env.SlurmAddress(ctx, host), true
		}
		addrs := make([]string, len(d.ports))
		for i, port := range d.ports {
			addrs[i] = net.JoinHostPort(host, strconv.Itoa(port))
		}
		return endpoint{strings.Join(addrs, ","), d.secret}, nil
	}
	return d
}

// keyed returns a secret for this job alone, as a user may give one to many.
func keyed(job env.Launch) string {
	if job.Hosted || job.Hints.Key == "" {
		return job.Secret
	}
	return job.Secret + "\n" + job.Hints.Key
}
