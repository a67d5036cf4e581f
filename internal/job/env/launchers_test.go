package env

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const alone = " KOLO_RANK=0 KOLO_WORLD_SIZE=1"

// Each makes a process rank 1 of 3.
var worlds = []string{
	"MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=3", "MPIRUN_RANK=1 MPIRUN_NPROCS=3", "JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=3 PMIX_RANK=1",
	"FLUX_TASK_RANK=1 FLUX_JOB_SIZE=3", step + "FLUX_TASK_RANK=1 FLUX_JOB_SIZE=3", "MP_CHILD=1 MP_PROCS=3",
	"PADDLE_TRAINER_ID=1 PADDLE_TRAINERS_NUM=3", "DMLC_TASK_ID=1 DMLC_NUM_WORKER=3", "JAX_PROCESS_ID=1 JAX_NUM_PROCESSES=3",
	"_CONDOR_PROCNO=1 _CONDOR_NPROCS=3", "PET_NODE_RANK=1 PET_NNODES=3 JOB_COMPLETION_INDEX=1", "LWS_WORKER_INDEX=1 LWS_GROUP_SIZE=3",
	"SKYPILOT_NODE_RANK=1 SKYPILOT_NUM_NODES=3", oneTask + "SKYPILOT_NODE_RANK=1 SKYPILOT_NUM_NODES=3",
	`SM_CURRENT_HOST_RANK=1 SM_HOST_COUNT=3 SM_HOSTS=["a","b","c"]`, "AWS_BATCH_JOB_NODE_INDEX=1 AWS_BATCH_JOB_NUM_NODES=3",
	"BATCH_TASK_INDEX=1 BATCH_TASK_COUNT=3 BATCH_HOSTS_FILE=/etc/hosts", "TPU_WORKER_ID=1 TPU_WORKER_HOSTNAMES=a,b,c",
	"MPI_RANKID=1 MPI_NRANKS=3 MPI_LOCALNRANKS=2", "RANK_ID=1 RANK_SIZE=3", "DSTACK_NODE_RANK=1 DSTACK_NODES_NUM=3", "MLP_ROLE_INDEX=1 MLP_WORKER_NUM=3",
	"MF_PARALLEL_NODE_INDEX=1 MF_PARALLEL_NUM_NODES=3", "MEGASCALE_SLICE_ID=0 MEGASCALE_NUM_SLICES=1 TPU_WORKER_ID=1 TPU_WORKER_HOSTNAMES=a,b,c",
	"KOLO_LAUNCHER=kolo KOLO_MEMBERSHIP=elastic KOLO_RANK=1 KOLO_WORLD_SIZE=3 HOROVOD_RANK=1 HOROVOD_SIZE=3",
	"WORLD_SIZE=3 PALS_RANKID=1", "WORLD_SIZE=3 LSF_PM_TASKID=2", "WORLD_SIZE=3 VC_TASK_INDEX=1 VC_WORKER_NUM=3",
	"RANK=1 WORLD_SIZE=3 PET_NODE_RANK=0 PET_NNODES=2", "PMI_RANK=1 PMI_SIZE=3 SKYPILOT_NODE_RANK=0 SKYPILOT_NUM_NODES=2",
}

// The last variable of each tells of other processes, and nothing gives their world.
var signs = []string{
	"RANK=2", "HOROVOD_RANK=1", "LOCAL_RANK=1", "LOCAL_RANK=0 LOCAL_WORLD_SIZE=2", "NODE_RANK=1", oneTask + "RANK=2", "SLURM_NTASKS=2 SLURM_PROCID=1",
	"PMI_RANK=1", "PMIX_RANK=1", oneTask + "PMIX_RANK=1", "ALPS_APP_PE=1", "PALS_RANKID=1", "PALS_RANKID=0 PALS_LOCAL_SIZE=2",
	"PMI_PORT=a:1 MPI_LOCALNRANKS=1 PMI_ID=1", "PMI_PORT=a:1 PMI_ID=0 MPI_LOCALNRANKS=2", step + "PMI_PORT=a:1 MPI_LOCALNRANKS=1 PMI_ID=3",
	"JOB_COMPLETION_INDEX=2", "VC_TASK_INDEX=1", "VK_TASK_INDEX=1", "VC_TASK_INDEX=0 VC_WORKER_NUM=2", "LSF_PM_TASKID=2", "PBS_VNODENUM=1", "PBS_NODENUM=1",
	"PET_NNODES=1:4", "LWS_GROUP_SIZE=2", "LWS_WORKER_INDEX=1", "DMLC_NUM_WORKER=2", `SM_HOSTS=["algo-1","algo-2"]`,
	`TF_CONFIG={"cluster":{"chief":["a:1"],"worker":["b:1"]}}`, `CLUSTER_SPEC={"cluster":{"workerpool0":["a:1","b:1"]}}`,
	"AZUREML_NODE_COUNT=2", "AZ_BATCH_IS_CURRENT_NODE_MASTER=false",
	"TPU_WORKER_ID=0 TPU_WORKER_HOSTNAMES=a,b MEGASCALE_SLICE_ID=0 MEGASCALE_NUM_SLICES=2",
}

func TestARankAndASizeGiveTheWorld(t *testing.T) {
	for _, env := range worlds {
		setenv(t, env)
		l, err := Launched()
		require.NoError(t, err, env)
		assert.Equal(t, [2]int{1, 3}, [2]int{l.Rank, l.Size}, env)
		assert.ErrorContains(t, Alone(), "one of many", env)
		setenv(t, env+alone)
		assert.NoError(t, Alone(), env)
	}
}

func TestOneOfManyIsRefusedWithTheVariableAndTheCure(t *testing.T) {
	for _, env := range signs {
		setenv(t, env)
		assert.ErrorContains(t, Alone(), env[strings.LastIndexByte(env, ' ')+1:])
		assert.ErrorContains(t, Alone(), alone, env)
		setenv(t, env+alone)
		assert.NoError(t, Alone(), env)
	}
	setenv(t, "RANK=0 WORLD_SIZE=1 LWS_WORKER_INDEX=0 LWS_GROUP_SIZE=2")
	assert.ErrorContains(t, Alone(), "WORLD_SIZE=1 conflicts with LWS_GROUP_SIZE=2")
}

func TestOneProcessRaisesNoAlarm(t *testing.T) {
	for _, env := range []string{
		batch, batch + "SLURM_ARRAY_TASK_ID=3 SLURM_ARRAY_TASK_COUNT=9", oneTask + "PMIX_RANK=0",
		"PBS_NP=8 PBS_NUM_NODES=2 PBS_NODENUM=0 PBS_VNODENUM=0 PBS_TASKNUM=1 PBS_ARRAY_INDEX=3", "LSB_DJOB_NUMPROC=8 LSB_JOBINDEX=3", "LSF_PM_TASKID=1",
		"AWS_BATCH_JOB_ARRAY_INDEX=3", "BATCH_TASK_INDEX=3 BATCH_TASK_COUNT=9", "CLOUD_RUN_TASK_INDEX=3 CLOUD_RUN_TASK_COUNT=9", "SGE_TASK_ID=3 NSLOTS=8",
		"AZ_BATCH_IS_CURRENT_NODE_MASTER=true AZ_BATCH_HOST_LIST=a,b", "MP_PROCS=8", "MPI_NRANKS=8", "RANK_SIZE=8", "RANK=0 LOCAL_RANK=0", "LOCAL_RANK=-1", "RANK=captain",
		"PMI_PORT=a:1 PMI_ID=0 MPI_LOCALNRANKS=1", "PET_NNODES=1 PET_NPROC_PER_NODE=8", "SKYPILOT_NODE_RANK=0 SKYPILOT_NUM_NODES=1",
		"TPU_WORKER_ID=0 TPU_WORKER_HOSTNAMES=localhost", `SM_HOSTS=["algo-1"]`, `TF_CONFIG={"cluster":{"chief":["a:1"]}}`, "TF_CONFIG={}",
		"RANK=0 WORLD_SIZE=1 JOB_COMPLETION_INDEX=2", "RANK=0 WORLD_SIZE=1 LOCAL_RANK=3", "PMI_RANK=0 PMI_SIZE=1 LWS_WORKER_INDEX=0 LWS_GROUP_SIZE=2",
	} {
		setenv(t, env)
		assert.NoError(t, Alone(), env)
	}
}

func TestSchedulersSayWhereToMeet(t *testing.T) {
	for env, want := range map[string][2]string{
		"PET_NODE_RANK=1 PET_NNODES=2 PET_MASTER_ADDR=a PET_MASTER_PORT=7":                     {"a", "7"},
		"LWS_WORKER_INDEX=1 LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS=a":                             {"a", ""},
		"TPU_WORKER_ID=1 TPU_WORKER_HOSTNAMES=a,b MASTER_PORT=8":                               {"a", "8"},
		"LWS_WORKER_INDEX=1 LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS=a MASTER_ADDR=b MASTER_PORT=8": {"b", "8"},
	} {
		setenv(t, env)
		l, err := Launched()
		require.NoError(t, err)
		assert.Equal(t, want, [2]string{l.Hints.Master, l.Hints.MasterPort}, env)
	}
}

func TestAJobSetsJobsMustFit(t *testing.T) {
	for env, want := range map[string]string{
		"WORLD_SIZE=4 JOB_COMPLETION_INDEX=0 JOBSET_JOB_INDEX=1":                    "global-replicas",
		"WORLD_SIZE=4 JOB_COMPLETION_INDEX=0 JOBSET_JOB_COUNT=2":                    "job-global-index",
		"WORLD_SIZE=4 JOB_COMPLETION_INDEX=0 JOBSET_JOB_INDEX=x JOBSET_JOB_COUNT=2": `JOBSET_JOB_INDEX="x"`,
		"WORLD_SIZE=5 JOB_COMPLETION_INDEX=0 JOBSET_JOB_INDEX=1 JOBSET_JOB_COUNT=2": "the same completions",
		"WORLD_SIZE=4 JOB_COMPLETION_INDEX=2 JOBSET_JOB_INDEX=1 JOBSET_JOB_COUNT=2": "the same completions",
	} {
		setenv(t, env)
		_, err := Launched()
		assert.ErrorContains(t, err, want, env)
	}
}

func TestTheManualListsEveryLaunchersVariables(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/launchers.md")
	require.NoError(t, err)
	for _, k := range launchers {
		for _, name := range []string{k.rank, k.size, k.marker} {
			assert.True(t, name == "" || strings.Contains(string(page), "`"+name+"`"), name)
		}
	}
}
