package env

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// setenv leaves only vars in the environment.
func setenv(t *testing.T, vars string) {
	for _, v := range os.Environ() {
		if name, _, _ := strings.Cut(v, "="); name != "TMPDIR" {
			t.Setenv(name, "")
		}
	}
	for v := range strings.FieldsSeq(vars) {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv(name, value)
	}
}

const (
	batch   = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=5 SLURM_JOB_NODELIST=n[1-3] "
	step    = batch + "SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=n[2-3] SLURM_STEP_TASKS_PER_NODE=1(x2) "
	oneTask = batch + "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NODELIST=n1 "
	torch   = "TORCHELASTIC_RUN_ID=none RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 "
	openMPI = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4 "
	mpich   = "PMI_RANK=3 PMI_SIZE=4 PMI_FD=6 MPI_LOCALNRANKS=4 "
	horovod = "HOROVOD_RANK=2 HOROVOD_SIZE=3 HOROVOD_GLOO_RENDEZVOUS_ADDR=a HOROVOD_GLOO_RENDEZVOUS_PORT=1 "
	kolo    = "KOLO_LAUNCHER=kolo KOLO_RANK=5 KOLO_WORLD_SIZE=6 KOLO_LOCAL_SIZE=6 HOROVOD_RANK=5 HOROVOD_SIZE=6 "
)

func TestPrecedence(t *testing.T) {
	type want struct {
		launcher     string
		rank, size   int
		mpi, oneHost bool
	}
	for env, w := range map[string]want{
		"":                                      {size: 1},
		batch:                                   {size: 1},
		step:                                    {"srun", 1, 2, false, false},
		step + "RANK=1":                         {"srun", 1, 2, false, false},
		step + "WORLD_SIZE=2":                   {"srun", 1, 2, false, false},
		step + "RANK=1 WORLD_SIZE=2":            {"srun", 1, 2, false, false},
		step + "HOROVOD_RANK=1 HOROVOD_SIZE=2":  {"srun", 1, 2, false, false},
		step + "SLURM_STEP_TASKS_PER_NODE=2":    {"srun", 1, 2, false, true},
		step + "PMI_RANK=1 PMI_SIZE=2 PMI_FD=9": {"srun", 1, 2, false, false},
		step + "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1": {"the environment", 5, 8, false, false},
		oneTask + "RANK=2 WORLD_SIZE=3":           {"the environment", 2, 3, false, false},
		batch + "RANK=2 WORLD_SIZE=3":             {"the environment", 2, 3, false, false},
		"WORLD_SIZE=3 JOB_COMPLETION_INDEX=2":     {"the environment", 2, 3, false, false},
		oneTask + torch:                           {"torchrun", 3, 4, false, false},
		step + torch:                              {"torchrun", 3, 4, false, false},
		oneTask + openMPI:                         {"Open MPI's mpirun", 3, 4, true, true},
		step + mpich:                              {"MPICH's mpirun", 3, 4, true, true},
		openMPI + "RANK=3 WORLD_SIZE=4":           {"Open MPI's mpirun", 3, 4, true, true},
		openMPI + horovod:                         {"horovodrun", 2, 3, false, false},
		horovod + "RANK=0 WORLD_SIZE=1":           {"horovodrun", 2, 3, false, false},
		oneTask + kolo:                            {"kolo", 5, 6, false, true},
		step + torch + horovod + kolo:             {"kolo", 5, 6, false, true},
	} {
		t.Run("", func(t *testing.T) {
			setenv(t, env)
			l, err := Launched()
			require.NoError(t, err, env)
			assert.Equal(t, w, want{l.Launcher, l.Rank, l.Size, l.MPI, l.Hints.OneHost}, env)
		})
	}
}

func TestConflictsNameBothVariables(t *testing.T) {
	for env, want := range map[string]string{
		step + "RANK=0":                                     "RANK=0 conflicts with SLURM_PROCID=1",
		step + "RANK=0 WORLD_SIZE=2":                        "RANK=0 conflicts with SLURM_PROCID=1",
		step + "RANK=1 WORLD_SIZE=5":                        "WORLD_SIZE=5 conflicts with SLURM_STEP_NUM_TASKS=2",
		openMPI + "RANK=0 WORLD_SIZE=1":                     "WORLD_SIZE=1 conflicts with OMPI_COMM_WORLD_SIZE=4",
		mpich + "HOROVOD_RANK=0 HOROVOD_SIZE=4":             "HOROVOD_RANK=0 conflicts with PMI_RANK=3",
		"HOROVOD_RANK=0 HOROVOD_SIZE=2 RANK=1 WORLD_SIZE=2": "HOROVOD_RANK=0 conflicts with RANK=1",
		batch + "WORLD_SIZE=5":                              "WORLD_SIZE=5 is set but RANK is not",
		step + "SLURM_STEP_NODELIST=n[0-1000000]":           "more than a million",
	} {
		t.Run(want, func(t *testing.T) {
			setenv(t, env)
			_, err := Launched()
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestALoopbackMasterCountsOnlyOnOneHost(t *testing.T) {
	for env, want := range map[string]string{
		step + "MASTER_ADDR=localhost":                                 "",
		step + "MASTER_ADDR=n2":                                        "n2",
		step + "MASTER_ADDR=localhost SLURM_STEP_TASKS_PER_NODE=2":     "localhost",
		openMPI + "MASTER_ADDR=127.0.0.1 OMPI_COMM_WORLD_LOCAL_SIZE=2": "",
	} {
		setenv(t, env)
		l, err := Launched()
		require.NoError(t, err)
		assert.Equal(t, want, l.Hints.Master, env)
	}
}

func TestTorchrunsPortIsFreeOnlyWithoutItsStore(t *testing.T) {
	for store, want := range map[string]string{"True": "", "False": "29500"} {
		setenv(t, torch+"MASTER_ADDR=a MASTER_PORT=29500 TORCHELASTIC_USE_AGENT_STORE="+store)
		l, err := Launched()
		require.NoError(t, err)
		assert.Equal(t, want, l.Hints.MasterPort)
	}
}

func TestBadNetworkSettingsAreNamed(t *testing.T) {
	for _, v := range []string{
		"KOLO_PORT_RANGE=9-8", "KOLO_PORT_RANGE=0-8", "KOLO_PORT_RANGE=1-70000", "KOLO_BIND_ADDR=host", "KOLO_RENDEZVOUS_BIND=host",
		"KOLO_ADVERTISE_ADDR=host:x", "KOLO_INTERFACES=eth[", "KOLO_INTERFACES=10.0.0.0/99",
	} {
		setenv(t, v)
		_, err := Read()
		name, _, _ := strings.Cut(v, "=")
		assert.ErrorContains(t, err, name)
	}
}

func TestGivenVariablesOverrideTheEnvironment(t *testing.T) {
	setenv(t, "KOLO_PORT_RANGE=1-2 KOLO_BACKEND=mpi KOLO_SHM=0 KOLO_SECRET=old KOLO_HOST=old KOLO_GRACE_PERIOD=bad")
	vars := []string{"KOLO_PORT_RANGE=3-4", "KOLO_PORT_RANGE=5-6", "KOLO_BACKEND=", "KOLO_SECRET=a-secret-of-the-tests", "KOLO_HOST=new", "KOLO_GRACE_PERIOD=1s"}
	want := Defaults()
	want.Network.MinPort, want.Network.MaxPort, want.SharedMemory = 5, 6, false
	s, errRead := Read(vars...)
	secret, errSecret := Secret(vars...)
	grace, errGrace := GracePeriod(vars...)
	require.NoError(t, errors.Join(errRead, errSecret, errGrace))
	assert.Equal(t, []any{want, "a-secret-of-the-tests", "new", Grace{time.Second, time.Second}}, []any{s, secret, Host(vars...), grace})
}

func FuzzLaunched(f *testing.F) {
	for _, seed := range []string{batch, step, torch, openMPI, mpich, horovod, kolo, step + "RANK=x WORLD_SIZE=-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, env string) {
		if strings.ContainsRune(env, 0) || strings.Contains(" "+strings.Join(strings.Fields(env), " "), " =") {
			t.Skip("no environment can hold it")
		}
		setenv(t, env)
		if l, err := Launched(); err == nil {
			assert.True(t, 0 <= l.Rank && l.Rank < l.Size)
			assert.NotEmpty(t, l.Host)
		}
	})
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"1-2", "80", "3:65535", "9-8", "30s", "-1", "1e300", "NaN", "warn", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := parsePorts(text); err == nil {
			assert.True(t, 0 < p[0] && p[0] <= p[1] && p[1] <= 65535)
		}
		d, _ := ParseDuration(text)
		s, _ := parseSeconds(text)
		n, _ := parseCount(text)
		assert.True(t, d >= 0 && s >= 0 && n >= 0)
		if level, err := parseLevel(text); err == nil {
			theirs, _ := parseHorovodLevel(text)
			assert.Equal(t, level, theirs)
		}
	})
}
