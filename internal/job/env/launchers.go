package env

// A launcher names the variables through which one program says that a process is one of many.
// With both a rank and a size, the process joins that world. With only one, it refuses to run
// alone, unless an MPI library or the user supplies the other.
type launcher struct {
	name                  string // for errors
	rank, size, localSize string // any may be empty
	marker                string // if not empty, a variable that must be set too
	unless                string // if not empty, a variable that must not be set

	byHand bool // a job script may have set the variables
	outer  bool // a scheduler that starts one process on each host; it counts only if no launcher within it does
	mpi    bool // an MPI library can start under it

	firstRank    int                 // the number of the first process
	count        func(string) int    // reads a size that is not a plain number
	master, port string              // the variables of rank 0's host and port; MASTER_ADDR, unless it is loopback, and MASTER_PORT override them
	id           []string            // the variables that identify a job, for [Claim]; with mpi or master they also form Hints.Key
	private      []string            // patterns of the variables that [Claim] keeps from children
	describe     func(*Launch) error // adds what else the launcher tells, in place of master and port
}

// mpiVariables are those through which an MPI library finds its launcher.
var mpiVariables = []string{
	"PMI_*", "PMIX_*", "MPI_LOCAL*", "HYDI_CONTROL_FD",
	"OMPI_COMM_WORLD_*", "OMPI_UNIVERSE_SIZE", "OMPI_APP_CTX_NUM_PROCS", "OMPI_NUM_APP_CTX", "OMPI_FIRST_RANKS",
	"OMPI_MCA_ess*", "OMPI_MCA_orte_*", "OMPI_MCA_pmix",
	"MV2_COMM_WORLD_*", "MPIRUN_RANK", "MPIRUN_NPROCS", "JSM_NAMESPACE_*", "FLUX_TASK_RANK", "FLUX_JOB_SIZE",
	"PALS_RANKID", "PALS_LOCAL_SIZE", "PALS_APID", "PALS_APINFO", "PALS_FD", "ALPS_APP_PE", "MP_CHILD", "MPI_RANKID", "MPI_NRANKS",
	"SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
}

// launchers is in order of precedence: one that is usually started by another
// comes before it. docs/reference/launchers.md gives the rules.
var launchers = []launcher{
	{name: "kolo", rank: RankVar, size: WorldSizeVar, localSize: LocalSizeVar, id: []string{LauncherVar, RendezvousVar}},
	{
		name: "horovodrun", rank: "HOROVOD_RANK", size: "HOROVOD_SIZE", localSize: "HOROVOD_LOCAL_SIZE",
		marker: "HOROVOD_GLOO_RENDEZVOUS_ADDR", describe: describeHorovodrun,
		private: []string{"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_GLOO_RENDEZVOUS_*"},
	},
	{
		name: "torchrun", rank: "RANK", size: "WORLD_SIZE", localSize: "LOCAL_WORLD_SIZE",
		marker: "TORCHELASTIC_RUN_ID", describe: describeTorchrun, private: []string{"TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE"},
	},
	{name: "the environment", rank: "HOROVOD_RANK", size: "HOROVOD_SIZE", localSize: "HOROVOD_LOCAL_SIZE", byHand: true},
	{
		name: "the environment", rank: "RANK", size: "WORLD_SIZE", localSize: "LOCAL_WORLD_SIZE", byHand: true,
		id: []string{"MASTER_ADDR", "MASTER_PORT"}, private: []string{"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"},
	},
	{
		name: "Open MPI's mpirun", rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", localSize: "OMPI_COMM_WORLD_LOCAL_SIZE", mpi: true,
		// Open MPI 4's namespace has only 16 bits of chance, but its key for transports is random.
		id: []string{"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"},
	},
	{name: "MPICH's mpirun", rank: "PMI_RANK", size: "PMI_SIZE", localSize: "MPI_LOCALNRANKS", mpi: true, describe: describePMI},
	{name: "MVAPICH's mpirun", rank: "MV2_COMM_WORLD_RANK", size: "MV2_COMM_WORLD_SIZE", localSize: "MV2_COMM_WORLD_LOCAL_SIZE", mpi: true},
	{name: "mpirun_rsh", rank: "MPIRUN_RANK", size: "MPIRUN_NPROCS", mpi: true},
	{
		name: "jsrun", rank: "JSM_NAMESPACE_RANK", size: "JSM_NAMESPACE_SIZE", localSize: "JSM_NAMESPACE_LOCAL_SIZE", mpi: true,
		id: []string{"LSB_JOBID", "PMIX_NAMESPACE"},
	},
	{name: "Flux", rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE", mpi: true, id: []string{"FLUX_JOB_ID"}},
	{name: "poe", rank: "MP_CHILD", size: "MP_PROCS", marker: "MP_CHILD", mpi: true},
	{name: "Platform MPI's mpirun", rank: "MPI_RANKID", size: "MPI_NRANKS", marker: "MPI_RANKID", mpi: true},
	// An sbatch script has SLURM_NTASKS too, yet is one process: only a step counts.
	// Under MPICH's launcher, the step's tasks are that launcher's proxies.
	{
		name: "srun", rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", unless: "MPI_LOCALNRANKS",
		id: slurmStep, describe: describeSrun,
	},

	// These leave it to the MPI library to learn the size.
	{name: "MPICH's mpirun -pmi-port", rank: "PMI_ID", localSize: "MPI_LOCALNRANKS", marker: "PMI_PORT", mpi: true},
	{name: "Cray PALS", rank: "PALS_RANKID", localSize: "PALS_LOCAL_SIZE", mpi: true, id: []string{"PALS_APID"}},
	{name: "aprun", rank: "ALPS_APP_PE", mpi: true},
	{name: "a PMIx launcher", rank: "PMIX_RANK", mpi: true, id: []string{"PMIX_NAMESPACE"}},

	// These may start a launcher on each host, or else the ranks themselves.
	{name: "Paddle's launcher", rank: "PADDLE_TRAINER_ID", size: "PADDLE_TRAINERS_NUM", outer: true},
	{name: "DMLC's launcher", rank: "DMLC_TASK_ID", size: "DMLC_NUM_WORKER", outer: true},
	{name: "a launcher for JAX", rank: "JAX_PROCESS_ID", size: "JAX_NUM_PROCESSES", outer: true},
	{name: "a launcher for Ascend", rank: "RANK_ID", size: "RANK_SIZE", marker: "RANK_ID", outer: true},
	{name: "HTCondor", rank: "_CONDOR_PROCNO", size: "_CONDOR_NPROCS", outer: true},
	{name: "Kubeflow", rank: "PET_NODE_RANK", size: "PET_NNODES", count: countMost, master: "PET_MASTER_ADDR", port: "PET_MASTER_PORT", outer: true},
	{name: "LeaderWorkerSet", rank: "LWS_WORKER_INDEX", size: "LWS_GROUP_SIZE", master: "LWS_LEADER_ADDRESS", outer: true},
	{name: "SkyPilot", rank: "SKYPILOT_NODE_RANK", size: "SKYPILOT_NUM_NODES", master: "SKYPILOT_NODE_IPS", id: []string{"SKYPILOT_TASK_ID"}, outer: true},
	{name: "dstack", rank: "DSTACK_NODE_RANK", size: "DSTACK_NODES_NUM", master: "DSTACK_MASTER_NODE_IP", outer: true},
	{name: "Metaflow", rank: "MF_PARALLEL_NODE_INDEX", size: "MF_PARALLEL_NUM_NODES", master: "MF_PARALLEL_MAIN_IP", outer: true},
	{name: "Volcengine", rank: "MLP_ROLE_INDEX", size: "MLP_WORKER_NUM", master: "MLP_WORKER_0_HOST", port: "MLP_WORKER_0_PORT", outer: true},
	{name: "SageMaker", rank: "SM_CURRENT_HOST_RANK", size: "SM_HOST_COUNT", master: "SM_MASTER_ADDR", port: "SM_MASTER_PORT", outer: true},
	{name: "AWS Batch", rank: "AWS_BATCH_JOB_NODE_INDEX", size: "AWS_BATCH_JOB_NUM_NODES", outer: true},
	// Without a file of hosts, its tasks are independent.
	{name: "Google Cloud Batch", rank: "BATCH_TASK_INDEX", size: "BATCH_TASK_COUNT", marker: "BATCH_HOSTS_FILE", outer: true},
	{name: "Cloud TPU Multislice", rank: "MEGASCALE_SLICE_ID", size: "MEGASCALE_NUM_SLICES", describe: refuseSlices, outer: true},
	{name: "Cloud TPU", rank: "TPU_WORKER_ID", size: "TPU_WORKER_HOSTNAMES", count: countNames, master: "TPU_WORKER_HOSTNAMES", outer: true},

	// These give only a rank, so the user must set the size.
	{name: "an Indexed Job", rank: "JOB_COMPLETION_INDEX", describe: describeIndexedJob},
	{name: "Volcano", rank: "VC_TASK_INDEX"},
	{name: "Volcano", rank: "VK_TASK_INDEX"},
	{name: "blaunch", rank: "LSF_PM_TASKID", firstRank: 1},
	{name: "pbsdsh", rank: "PBS_VNODENUM"},
	{name: "pbsdsh", rank: "PBS_NODENUM"},

	// These tell of other processes, but give no rank in one world.
	{name: "a launcher for TensorFlow", size: "TF_CONFIG", count: countCluster, outer: true},
	{name: "Vertex AI", size: "CLUSTER_SPEC", count: countCluster, outer: true},
	{name: "SageMaker", size: "SM_HOSTS", count: countNames, outer: true},
	{name: "Volcano", size: "VC_WORKER_NUM", outer: true},
	{name: "Azure ML", size: "AZUREML_NODE_COUNT", outer: true},
	{name: "Azure Batch", size: "AZ_BATCH_IS_CURRENT_NODE_MASTER", count: countByMaster, outer: true},
	{name: "a launcher", size: "LOCAL_WORLD_SIZE", marker: "LOCAL_RANK", outer: true},
	{name: "a launcher", size: "LOCAL_RANK", count: countUpTo, outer: true},
	{name: "a launcher", size: "NODE_RANK", count: countUpTo, outer: true},
}
