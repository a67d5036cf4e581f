package spawn

import (
	"errors"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/kolo-go/kolo/internal/netaddr"
	"github.com/kolo-go/kolo/internal/place"
	"github.com/kolo-go/kolo/internal/rendezvous"
	"github.com/kolo-go/kolo/internal/settings"
	"github.com/kolo-go/kolo/internal/wire"
)

// hostTimeout is the default time that a remote host has to answer.
const hostTimeout = 30 * time.Second

// site is the launcher's record of a place where it runs ranks.
type site struct {
	place.Place
	host  string // empty for this one
	ranks []*rank
}

type siteEvent struct {
	place.Event
	site *site
	err  error
}

func (j *job) spansHosts() bool {
	return slices.ContainsFunc(j.sites, func(s *site) bool { return s.host != "" })
}

// planAlone lays out a job that has no other launcher, and opens its rendezvous.
func (j *job) planAlone(n int) error {
	names, err := j.listedHosts(n)
	if err == nil {
		err = j.planRanks(0, names)
	}
	if err != nil {
		return err
	}
	j.ranks, j.secret = j.own, wire.NewSecret()
	listen := netaddr.Loopback
	// On one host a bad setting is the ranks' to report, if they read any.
	if err := j.readSettings(j.own[0].env); j.spansHosts() {
		if err != nil {
			return err
		}
		listen = netaddr.ListenRendezvous
	}
	l, err := listen(j.settings.Network, 0)
	if err != nil {
		return err
	}
	j.rendezvous, j.meetAt = rendezvous.Serve(l, n, j.secret), l.List()
	return nil
}

// readSettings reads those that the launcher shares with its ranks, whose
// environment an option may have changed.
func (j *job) readSettings(ranks environment) (err error) {
	if j.settings, err = settings.Read(); err != nil {
		j.settings = settings.Defaults()
		return invalid("%w", err)
	}
	if names, ok := ranks[settings.EnvInterfaces]; ok {
		j.settings.Network.Interfaces = names
	}
	if d, err := time.ParseDuration(ranks["KOLO_PEER_TIMEOUT"]); err == nil && d > 0 {
		j.settings.PeerTimeout = d
	}
	return nil
}

// patience returns the start timeout, which is usual if nothing sets it.
func (j *job) patience(usual time.Duration) time.Duration {
	switch {
	case j.startTimeout != nil:
		return *j.startTimeout
	case inherited()["KOLO_START_TIMEOUT"] != "":
		return j.settings.StartTimeout
	}
	return usual
}

// openSites begins to open every site at once. If it fails, none is open.
func (j *job) openSites() (err error) {
	notify := func(s *site) place.Notify {
		return func(e place.Event, err error) { j.events <- siteEvent{e, s, err} }
	}
	for _, s := range j.sites {
		if s.host != "" {
			continue
		}
		if j.missing != nil {
			return j.missing
		}
		if s.Place, err = place.Local(j.Program, inherited().forSelf().list(), len(s.ranks), notify(s)); err != nil {
			return err
		}
	}
	dialer := &place.Dialer{
		Program: j.Program, Shell: j.shell, Copy: j.copy,
		StartTimeout: j.patience(hostTimeout), PeerTimeout: j.settings.PeerTimeout,
	}
	for _, s := range j.sites {
		if s.host != "" {
			s.Place = dialer.Dial(s.host, len(s.ranks), notify(s))
		}
	}
	return nil
}

// shareCores divides what a site has among its ranks.
func (s *site) shareCores(cores place.Cores, bind bool) {
	if !bind {
		cores.CPUs = nil
	}
	for i, share := range divide(len(s.ranks), cores.CPUs, cores.Procs) {
		r := s.ranks[i]
		r.cpus = share.cpus
		if r.env["GOMAXPROCS"] == "" {
			r.env["GOMAXPROCS"] = strconv.Itoa(share.procs)
			r.env[ownMaxProcs] = r.env["GOMAXPROCS"]
		}
	}
}

// onSiteEnded settles the ranks of a site that has ended, if it did so before them.
func (j *job) onSiteEnded(s *site, err error) {
	j.openCount--
	if errors.Is(err, exec.ErrNotFound) {
		err = &startError{"", err}
	}
	if err != nil && j.started < len(j.own) {
		j.interrupt(err, syscall.SIGTERM)
	} else if err != nil && s.host != "" && slices.ContainsFunc(s.ranks, (*rank).unsettled) {
		j.say("%v", err)
	}
	for _, r := range s.ranks {
		if !r.running {
			continue
		}
		r.running = false
		j.running--
		if err != nil && r.unsettled() {
			j.onLost(r, err)
		}
	}
}

func (j *job) signal(sig syscall.Signal) {
	for _, s := range j.sites {
		s.Signal(place.All, sig)
	}
}

func (j *job) kill() {
	if !j.killed {
		j.killed = true
		for _, s := range j.sites {
			s.Kill()
		}
	}
}

// closeSites reports output that was lost with a host.
func (j *job) closeSites() error {
	errs := make(chan error)
	for _, s := range j.sites {
		go func() { errs <- s.Close() }()
	}
	var all error
	for range j.sites {
		all = errors.Join(all, <-errs)
	}
	return all
}
