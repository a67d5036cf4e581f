package distributed

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/backend"
)

// withBackends replaces the registry by backends that only report the job that they were given.
func withBackends(t *testing.T, names ...string) *driver.Config {
	for _, name := range slices.Concat(Backends(), names, []string{"broken"}) {
		if saved := backend.Lookup(name); name != serialName {
			t.Cleanup(func() { backend.Register(name, saved) })
			Register(name, nil)
		}
	}
	given := new(driver.Config)
	for _, name := range names {
		Register(name, func(_ context.Context, cfg driver.Config) (driver.Conn, error) {
			*given = cfg
			return serial{groups.NewTopology(make([]string, cfg.Job.Size))}, nil
		})
	}
	return given
}

func setenv(t *testing.T, vars string) {
	for _, v := range os.Environ() {
		name, _, _ := strings.Cut(v, "=")
		if strings.HasPrefix(name, "KOLO_") || strings.HasPrefix(name, "SLURM_") {
			t.Setenv(name, "")
		}
	}
	for v := range strings.FieldsSeq(vars) {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv(name, value)
	}
}

const (
	underKolo    = "KOLO_RANK=1 KOLO_WORLD_SIZE=4 "
	underOpenMPI = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 "
	underPMI2    = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4 PMI_RANK=1 PMI_SIZE=4 PMI_FD=99 "
)

func TestInitChoosesTheBackend(t *testing.T) {
	for _, c := range []struct {
		env, imported, option, want string
		size                        int
	}{
		{"", "tcp mpi", "", "serial", 1},
		{"SLURM_PROCID=0 SLURM_NTASKS=5", "tcp", "", "serial", 1},
		{"KOLO_RANK=0 KOLO_WORLD_SIZE=1", "", "", "serial", 1},
		{"KOLO_BACKEND=TCP", "tcp", "", "tcp", 1},
		{underKolo, "tcp mpi", "", "tcp", 4},
		{underOpenMPI, "tcp mpi", "", "mpi", 4},
		{underOpenMPI, "tcp", "", "tcp", 4},
		{underOpenMPI + "KOLO_BACKEND=tcp", "tcp mpi", "", "tcp", 4},
		{underOpenMPI + "KOLO_BACKEND=tcp", "tcp other", "other", "other", 4},
		{"PMI_RANK=0 PMI_SIZE=3", "tcp mpi", "", "mpi", 3},
		{underPMI2, "tcp mpi", "", "tcp", 4},
		{underPMI2, "mpi", "", "mpi", 4},
		{underPMI2 + "KOLO_BACKEND=mpi", "tcp mpi", "", "mpi", 4},
		{"SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=5", "tcp", "", "tcp", 5},
		{"SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 " + underKolo, "tcp", "", "tcp", 4},
	} {
		t.Run(c.env, func(t *testing.T) {
			setenv(t, c.env)
			withBackends(t, strings.Fields(c.imported)...)
			var opts []Option
			if c.option != "" {
				opts = append(opts, WithBackend(c.option))
			}
			m, err := Init(t.Context(), opts...)
			require.NoError(t, err)
			assert.Equal(t, c.want, m.Backend())
			assert.Equal(t, c.size, m.WorldSize())
			assert.NoError(t, m.Close())
		})
	}
}

func TestInitNeverFallsBack(t *testing.T) {
	for env, want := range map[string]string{
		underKolo:                            `add import _ "github.com/kolo-go/kolo/backends/tcp"`,
		"KOLO_BACKEND=tpc":                   `backend "tpc" is not in this program, which has broken, serial`,
		"KOLO_BACKEND=nccl":                  `add import _ "github.com/kolo-go/kolo/backends/nccl"`,
		"KOLO_BACKEND=broken":                "backend broken: no library",
		underOpenMPI + "KOLO_BACKEND=serial": "started 4 ranks (OMPI_COMM_WORLD_SIZE=4), but backend serial finds a world of 1",
		"WORLD_SIZE=4":                       "WORLD_SIZE=4 is set but RANK is not",
		"KOLO_RANK=2":                        "KOLO_RANK is set but KOLO_WORLD_SIZE is not",
		"KOLO_RANK=4 KOLO_WORLD_SIZE=4":      "KOLO_RANK=4 is not below KOLO_WORLD_SIZE=4",
		"KOLO_RANK=x KOLO_WORLD_SIZE=4":      `KOLO_RANK="x"`,
		"KOLO_PEER_TIMEOUT=30":               `KOLO_PEER_TIMEOUT="30": want a duration with a unit`,
		"KOLO_PEER_TIMEOUT=0":                "must be at least",
		"KOLO_COLLECTIVE_TIMEOUT=-1s":        "KOLO_COLLECTIVE_TIMEOUT",
		"KOLO_STAY_AWAKE=1s":                 "the time to stay awake is 1s, and must be from 0 to 100ms",
		"KOLO_SHM=maybe":                     "want 1 or 0",
		"KOLO_LOG_LEVEL=loud":                "want debug, info, warn or error",
	} {
		t.Run(env, func(t *testing.T) {
			setenv(t, env)
			withBackends(t)
			Register("broken", func(context.Context, driver.Config) (driver.Conn, error) { return nil, errors.New("no library") })
			m, err := Init(t.Context())
			assert.ErrorContains(t, err, want)
			assert.Nil(t, m)
		})
	}
}

func TestOptionsOverrideTheEnvironment(t *testing.T) {
	setenv(t, underKolo+"KOLO_SHM=0 KOLO_CHECK=0 KOLO_ENCRYPT=0 KOLO_PEER_TIMEOUT=5s KOLO_COLLECTIVE_TIMEOUT=6s KOLO_STAY_AWAKE=9ms "+
		"KOLO_START_TIMEOUT=7s KOLO_STALL_WARNING=8s KOLO_HOST=a KOLO_RENDEZVOUS=a:1 KOLO_SECRET=a-secret-of-the-tests KOLO_LAUNCHER=kolo")
	given := withBackends(t, "tcp")
	m, err := Init(t.Context())
	require.NoError(t, err)
	assert.False(t, m.core().check)
	assert.Equal(t, driver.Config{
		Job:         driver.Job{Launcher: "kolo", Rank: 1, Size: 4, Host: "a", Rendezvous: "a:1", Hosted: true, Secret: "a-secret-of-the-tests"},
		PeerTimeout: 5 * time.Second, CollectiveTimeout: 6 * time.Second, StartTimeout: 7 * time.Second, StallWarning: 8 * time.Second,
		StayAwake: 9 * time.Millisecond, Logger: given.Logger,
	}, *given)

	m, err = Init(t.Context(), WithSharedMemory(true), WithCheck(true), WithEncryption(true), WithPeerTimeout(time.Minute), WithCollectiveTimeout(0),
		WithStartTimeout(time.Hour), WithStallWarning(time.Second), WithStayAwake(time.Millisecond), WithHost("b"), WithJob(2, 3, "b:2", "another-secret-of-the-tests"))
	require.NoError(t, err)
	assert.True(t, m.core().check)
	assert.Equal(t, driver.Config{
		Job:   driver.Job{Launcher: "WithJob", Rank: 2, Size: 3, Host: "b", Rendezvous: "b:2", Secret: "another-secret-of-the-tests"},
		Check: true, SharedMemory: true, Encrypt: true, PeerTimeout: time.Minute, StartTimeout: time.Hour, StallWarning: time.Second,
		StayAwake: time.Millisecond, Logger: given.Logger,
	}, *given)
}
