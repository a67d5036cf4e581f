// Package bootstrap brings the ranks of the tcp backend to their rendezvous, under any
// launcher. Unless the launcher serves the rendezvous, rank 0 does, or under Slurm the first
// task on the first node. All that differs between launchers is the discovery: how the other
// ranks learn the endpoint, which is the rendezvous's addresses and the secret.
//
// There are five discoveries, and choose picks one from the launcher's variables: an
// address that all ranks were given, a known host with ports that follow from the job's
// name (both in discovery.go), a private file for the ranks of one host (file.go), the
// launcher's PMI socket (pmi.go), and horovodrun's HTTP store (store.go).
package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/netaddr"
	"github.com/kolo-go/kolo/internal/job/rendezvous"
	"github.com/kolo-go/kolo/internal/job/wire"
)

// An endpoint is where the rendezvous is, and how to get in.
type endpoint struct {
	Addrs  string // with commas between
	Secret string
}

// A discovery is how one job's ranks find the rendezvous.
type discovery struct {
	acrossHosts bool   // whether other hosts must reach the ranks
	onSlurmNode bool   // whether the first task on Slurm's first node serves, rather than rank 0
	bind        string // on one host, the loopback address to serve on; empty for any
	ports       []int  // rank 0 takes the first that is free; 0 is any
	secret      string // rank 0's

	post func(context.Context, endpoint) (remove func(), err error) // nil if the others know the endpoint
	find func(context.Context) (endpoint, error)
	// mayBeStale is set when the endpoint found may belong to another program or an earlier run.
	// A failed handshake then means "look again", not "give up".
	mayBeStale bool
}

// Meeting is a completed round, with the secret that its ranks share.
type Meeting struct {
	rendezvous.Round
	Secret string
}

// Join meets the job's other ranks. Once it has reached the rendezvous, it opens
// the rank's listener and passes it to peerInfo, which then owns it.
func Join(ctx context.Context, cfg backend.Config, peerInfo func(*netaddr.Listener) ([]byte, error)) (m Meeting, _ error) {
	job, n := cfg.Launch(), cfg.Network
	d, err := choose(job, n)
	if err != nil {
		return m, err
	}
	if job.Rank == 0 && d.acrossHosts && job.ExposesSecret() {
		cfg.Logger.Warn("kolo: KOLO_SECRET is set, and this launcher sends variables between hosts in the clear: "+
			"unset it, and name a file with a new secret in KOLO_SECRET_FILE", "launcher", job.Launcher)
	}
	find, reached := d.find, ""
	if d.isServer(job) {
		own, stop, err := d.serve(ctx, job.Size, n)
		if err != nil {
			return m, err
		}
		defer stop()
		find = known(own)
		reached = job.Hints.Master // by the others
		if addrs := netaddr.Split(job.Rendezvous); len(addrs) > 0 {
			reached, _, _ = net.SplitHostPort(addrs[0])
		}
	}
	opts := rendezvous.Options{Hosted: job.Hosted, Generation: job.Hints.Generation, MayBeStale: d.mayBeStale}
	opts.Find = func(ctx context.Context) (string, string, error) {
		p, err := find(ctx)
		m.Secret = p.Secret
		return p.Addrs, p.Secret, err
	}
	opts.OnWrongSecret = func(err error) {
		cfg.Logger.Warn("kolo: still looking for rank 0, as only a process with another secret answers: "+
			"check that all ranks have the same secret in KOLO_SECRET_FILE or KOLO_SECRET", "rank", job.Rank, "cause", err)
	}
	m.Round, err = rendezvous.Join(ctx, "", "", job.Rank, job.Size, func(local net.Addr) ([]byte, error) {
		listen := netaddr.Loopback
		if d.acrossHosts {
			listen = netaddr.Listen
		}
		l, err := listen(n, 0)
		if err != nil {
			return nil, err
		}
		l.Prefer(local.(*net.TCPAddr).IP.String())
		l.Prefer(reached)
		return peerInfo(l)
	}, opts)
	if unmet := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, wire.ErrSecret) && job.Hints.Key != ""; unmet && job.Hints.Advice != "" {
		err = fmt.Errorf("%w; %s", err, job.Hints.Advice)
	}
	return m, err
}

func (d *discovery) isServer(job env.Launch) bool {
	if d.onSlurmNode {
		return job.Hints.FirstOnSlurmNode
	}
	return job.Rank == 0 && !job.Hosted
}

func known(p endpoint) func(context.Context) (endpoint, error) {
	return func(context.Context) (endpoint, error) { return p, nil }
}

// serve starts the rendezvous, tells the others, and returns where this process reaches it.
func (d *discovery) serve(ctx context.Context, size int, n driver.Network) (own endpoint, stop func(), err error) {
	var l *netaddr.Listener
	var errs []error
	for _, port := range d.ports {
		if l, err = d.listen(n, port); err == nil {
			break
		}
		if len(errs) == 0 || err.Error() != errs[0].Error() {
			errs = append(errs, err)
		}
	}
	if err != nil {
		return own, nil, fmt.Errorf("rank 0 cannot serve the rendezvous: %w", errors.Join(errs...))
	}
	server, remove := rendezvous.Serve(l, size, d.secret), func() {}
	if d.post != nil {
		if remove, err = d.post(ctx, endpoint{l.List(), d.secret}); err != nil {
			server.Close()
			return own, nil, err
		}
	}
	at := l.Addr().(*net.TCPAddr)
	return endpoint{here(at.IP.String(), at.Port), d.secret}, func() {
		remove()
		server.Close()
	}, nil
}

func (d *discovery) listen(n driver.Network, port int) (*netaddr.Listener, error) {
	switch {
	case d.acrossHosts, n.RendezvousBind != "" && d.post == nil && netaddr.IsLoopback(n.RendezvousBind):
		return netaddr.ListenRendezvous(n, port)
	case d.bind != "":
		return netaddr.Listen(driver.Network{BindAddress: d.bind}, port)
	}
	return netaddr.Loopback(n, port)
}

// here returns where this host reaches its own listener on an IP address, which may be none or all.
func here(ip string, port int) string {
	if parsed := net.ParseIP(ip); parsed == nil || parsed.IsUnspecified() {
		ip = netaddr.LoopbackIP()
	}
	return net.JoinHostPort(ip, strconv.Itoa(port))
}
