package backend

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/membership"
	"github.com/kolo-go/kolo/internal/job/netaddr"
)

// Options are the arguments of distributed.Init: the environment's settings, after
// each distributed.Option has been applied to them.
type Options struct {
	env.Settings

	// These override what the launcher says.
	GivenJob                             *driver.Job // nil to ask the launcher
	Host, Rendezvous, Secret, SecretFile string
	Coordinator                          string

	Open   Opener             // see [WithOpener]
	Worker *membership.Worker // see [WithWorker]
}

// WithOpener is a distributed.Option that starts the named backend with open, in place of
// the registered Opener. It is how a backend passes an argument of its own through Init.
func WithOpener(name string, open Opener) func(*Options) {
	return func(o *Options) { o.Backend, o.Open = name, open }
}

// WithWorker is a distributed.Option that makes w stand in for this
// process, so that one test can run several workers.
func WithWorker(w *membership.Worker) func(*Options) {
	return func(o *Options) { o.Worker = w }
}

// WorkerOf returns the worker that Init would be with these options,
// or nil if the job's membership is fixed.
func WorkerOf[Option ~func(*Options)](opts []Option) (*membership.Worker, error) {
	var o Options
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	if o.Worker != nil {
		return o.Worker, nil
	}
	if addr := cmp.Or(strings.TrimSpace(o.Coordinator), env.Coordinator()); addr != "" && o.GivenJob == nil {
		return o.coordinated(addr)
	}
	if m, err := env.ReadMembership(); err != nil || m.Mode == env.Fixed {
		return nil, err
	}
	l, err := env.Launched()
	if err != nil {
		return nil, err
	}
	return membership.Self(l), nil
}

// coordinated returns the worker of the coordinator at an address. Of the launcher's variables only the host counts.
func (o *Options) coordinated(addr string) (*membership.Worker, error) {
	for _, one := range netaddr.Split(addr) {
		if _, _, err := netaddr.SplitPort(one); err != nil {
			return nil, fmt.Errorf("the coordinator (%s): %w", env.CoordinatorVar, err)
		}
	}
	secret, err := o.SecretFor(driver.Job{})
	if err == nil && secret == "" {
		err = errors.New("a worker needs its coordinator's secret: " + env.MakeSecret)
	}
	if err != nil {
		return nil, err
	}
	started, _ := env.Launched()
	return membership.Self(env.Launch{
		Job:        driver.Job{Launcher: "the coordinator", Rendezvous: addr, Hosted: true, Secret: secret, Host: started.Host},
		Membership: env.Membership{Mode: env.Elastic, Coordinated: true},
	}), nil
}

// SecretFor returns the secret from Kolo's launcher, else from an option, else from the environment.
func (o *Options) SecretFor(job driver.Job) (string, error) {
	switch {
	case job.Hosted:
	case o.Secret != "":
		return env.CheckSecret("WithSecret", o.Secret)
	case o.GivenJob != nil && job.Secret != "":
		return env.CheckSecret("WithJob", job.Secret)
	case o.SecretFile != "":
		return env.ReadSecret("WithSecretFile", o.SecretFile)
	}
	return env.Secret()
}
