package distributed

import (
	"log/slog"
	"strings"
	"time"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/netaddr"
)

// Option is a setting for [Init]. It overrides the environment variable of the same meaning.
type Option func(*backend.Options)

// config is the arguments of one Init.
type config struct {
	backend.Options
	saw func(rank int, died bool) // see [backend.Config]
}

// WithBackend picks the backend by name, as KOLO_BACKEND does.
func WithBackend(name string) Option { return func(c *backend.Options) { c.Backend = name } }

// WithSharedMemory says whether ranks of one host may share memory, as KOLO_SHM does.
func WithSharedMemory(on bool) Option { return func(c *backend.Options) { c.SharedMemory = on } }

// WithEncryption says whether the tcp backend encrypts data between hosts, as KOLO_ENCRYPT does. All
// ranks must choose alike. Without it, whoever is on the network can read the data, and change it unnoticed.
func WithEncryption(on bool) Option { return func(c *backend.Options) { c.Encrypt = on } }

// WithCheck turns the agreement check on or off, as KOLO_CHECK does. All ranks must
// choose alike. Without the check, ranks that disagree may hang or get wrong results.
func WithCheck(on bool) Option { return func(c *backend.Options) { c.Check = on } }

// WithStartTimeout bounds Init's wait for the other ranks, as KOLO_START_TIMEOUT does. Zero is no limit.
func WithStartTimeout(d time.Duration) Option { return func(c *backend.Options) { c.StartTimeout = d } }

// WithPeerTimeout sets the silence after which a rank counts as lost, as KOLO_PEER_TIMEOUT does.
func WithPeerTimeout(d time.Duration) Option { return func(c *backend.Options) { c.PeerTimeout = d } }

// WithStallWarning sets the wait in one call after which the absent ranks are
// logged, as KOLO_STALL_WARNING does. Zero is never.
func WithStallWarning(d time.Duration) Option { return func(c *backend.Options) { c.StallWarning = d } }

// WithCollectiveTimeout bounds one call's wait for ranks that are alive but
// absent, as KOLO_COLLECTIVE_TIMEOUT does. Zero is no limit.
func WithCollectiveTimeout(d time.Duration) Option {
	return func(c *backend.Options) { c.CollectiveTimeout = d }
}

// WithStayAwake has a tcp rank with a core of its own wait for d, at most 100 ms, before
// it sleeps, as KOLO_STAY_AWAKE does. That keeps the core busy, and saves the time to wake it.
func WithStayAwake(d time.Duration) Option { return func(c *backend.Options) { c.StayAwake = d } }

// WithLogLevel sets the lowest level that is logged, as KOLO_LOG_LEVEL does.
func WithLogLevel(level slog.Level) Option { return func(c *backend.Options) { c.LogLevel = level } }

// WithLogger sends log records to l instead of [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(c *backend.Options) { c.Logger = l } }

// WithHost names this rank's node, as KOLO_HOST does. The default is the host name.
func WithHost(name string) Option { return func(c *backend.Options) { c.Host = name } }

// WithMPILibrary names the MPI library to load, as KOLO_MPI_LIBRARY does.
func WithMPILibrary(path string) Option { return func(c *backend.Options) { c.MPILibrary = path } }

// WithRetainMPI says whether the last Close leaves MPI running, as KOLO_MPI_RETAIN
// does. MPI cannot start twice in a process, so a program that calls Init again needs it.
func WithRetainMPI(on bool) Option { return func(c *backend.Options) { c.RetainMPI = on } }

// WithNCCLLibrary names the NCCL library to load, as KOLO_NCCL_LIBRARY does.
func WithNCCLLibrary(path string) Option { return func(c *backend.Options) { c.NCCLLibrary = path } }

// WithCUDALibrary names the CUDA driver library to load, as KOLO_CUDA_LIBRARY does.
func WithCUDALibrary(path string) Option { return func(c *backend.Options) { c.CUDALibrary = path } }

// WithVisibleDevices picks the GPUs for a node's ranks, such as "0,2", as
// VISIBLE_DEVICES does. The others stay visible to NCCL.
func WithVisibleDevices(list string) Option {
	return func(c *backend.Options) { c.VisibleDevices = list }
}

// WithSharedGPU says whether several ranks may use one GPU, as KOLO_SHARE_GPU does.
func WithSharedGPU(on bool) Option { return func(c *backend.Options) { c.SharedGPU = on } }

// WithJob describes the job in place of a launcher, as KOLO_RANK, KOLO_WORLD_SIZE,
// KOLO_RENDEZVOUS and KOLO_SECRET do. During Init, rank 0 listens at rendezvous
// (host:port) and the others meet there. All ranks pass the same secret: see [WithSecret].
func WithJob(rank, size int, rendezvous, secret string) Option {
	return func(c *backend.Options) {
		c.GivenJob = &driver.Job{Rank: rank, Size: size, Rendezvous: rendezvous, Secret: secret}
	}
}

// WithRendezvous says where ranks meet, as KOLO_RENDEZVOUS does: a host:port at
// which rank 0 is reached, or several. Kolo's own launcher overrides it.
func WithRendezvous(addrs ...string) Option {
	return func(c *backend.Options) { c.Rendezvous = strings.Join(addrs, ",") }
}

// WithCoordinator joins the job of the kolo coordinator at a host:port, as KOLO_COORDINATOR does.
func WithCoordinator(addr string) Option { return func(c *backend.Options) { c.Coordinator = addr } }

// WithSecret gives the string that only the job's ranks know, as KOLO_SECRET does.
// It must be random and at least 16 bytes long, as [crypto/rand.Text] is.
// Kolo's own launcher overrides it.
func WithSecret(secret string) Option { return func(c *backend.Options) { c.Secret = secret } }

// WithSecretFile names a file that holds the secret, as KOLO_SECRET_FILE does.
// Only its owner may be able to read or write it.
func WithSecretFile(path string) Option { return func(c *backend.Options) { c.SecretFile = path } }

// WithInterfaces picks the network interfaces whose addresses this rank offers, as
// KOLO_INTERFACES does: by name ("ib*") or subnet ("10.1.0.0/16"), or all but some ("^docker*").
func WithInterfaces(patterns ...string) Option {
	return func(c *backend.Options) { c.Network.Interfaces = strings.Join(patterns, ",") }
}

// WithBindAddress sets the IP address on which this rank listens, as KOLO_BIND_ADDR does.
func WithBindAddress(ip string) Option {
	return func(c *backend.Options) { c.Network.BindAddress = ip }
}

// WithAdvertisedAddress sets the hosts, or host:ports, at which others reach this
// rank, as KOLO_ADVERTISE_ADDR does.
func WithAdvertisedAddress(addrs ...string) Option {
	return func(c *backend.Options) { c.Network.AdvertisedAddress = strings.Join(addrs, ",") }
}

// WithRendezvousBind sets the host:port on which rank 0 serves a rendezvous that
// the others reach through a forwarder, as KOLO_RENDEZVOUS_BIND does.
func WithRendezvousBind(addr string) Option {
	return func(c *backend.Options) { c.Network.RendezvousBind = addr }
}

// WithPortRange limits the ports that Kolo picks, as KOLO_PORT_RANGE does.
func WithPortRange(first, last int) Option {
	return func(c *backend.Options) { c.Network.MinPort, c.Network.MaxPort = first, last }
}

// minPeerTimeout keeps a typing slip such as 30ms for 30s from killing healthy jobs.
const minPeerTimeout = 100 * time.Millisecond

// maxStayAwake bounds how late a rank learns of a failure, for which it looks only before it sleeps.
const maxStayAwake = 100 * time.Millisecond

func configure(opts []Option) (config, error) {
	s, err := env.Read()
	if err != nil {
		return config{}, backend.Invalid("%w", err)
	}
	c := config{Options: backend.Options{Settings: s}}
	for _, opt := range opts {
		if opt != nil {
			opt(&c.Options)
		}
	}
	if c.PeerTimeout < minPeerTimeout {
		return c, backend.Invalid("the peer timeout is %v, and must be at least %v", c.PeerTimeout, minPeerTimeout)
	}
	if d := min(c.StartTimeout, c.StallWarning, c.CollectiveTimeout); d < 0 {
		return c, backend.Invalid("a timeout is negative: %v", d)
	}
	if c.StayAwake < 0 || c.StayAwake > maxStayAwake {
		return c, backend.Invalid("the time to stay awake is %v, and must be from 0 to %v", c.StayAwake, maxStayAwake)
	}
	if err := netaddr.Validate(c.Network); err != nil {
		return c, backend.Invalid("%w", err)
	}
	if c.Logger == nil {
		c.Logger = slog.Default()
	}
	c.Logger = slog.New(backend.LogFilter{Handler: c.Logger.Handler(), Level: c.LogLevel})
	return c, nil
}
