package runflags

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	trainer = "PET_NNODES=3 PET_NODE_RANK=1 JOB_COMPLETION_INDEX=1 PET_NPROC_PER_NODE=4 PET_MASTER_ADDR=a PET_MASTER_PORT=7 "
	srun    = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NODEID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=n[2-3] "
	sky     = "SKYPILOT_NUM_NODES=2 SKYPILOT_NODE_RANK=1 SKYPILOT_NODE_IPS=10.0.0.1,10.0.0.2 KOLO_PORT_RANGE=4000 "
)

// parseUnder parses a line of variables, then "|", then flags.
func parseUnder(t *testing.T, line string) (*Flags, error) {
	vars, args, _ := strings.Cut(line, "|")
	for v := range strings.FieldsSeq(vars) {
		name, text, _ := strings.Cut(v, "=")
		t.Setenv(name, text)
	}
	return Parse(strings.Fields("--dry-run " + args + " train"))
}

func TestASchedulersVariablesStandInForFlags(t *testing.T) {
	const alone = "2 ranks, node 0 of 0, at :29500"
	for line, want := range map[string]string{
		trainer + "|": "4 ranks, node 1 of 3, at a:7",
		trainer + "RANK=1 WORLD_SIZE=12 MASTER_ADDR=a MASTER_PORT=7 |": "4 ranks, node 1 of 3, at a:7",
		trainer + "RANK=0 WORLD_SIZE=1 |":                              "4 ranks, node 1 of 3, at a:7",
		trainer + "KOLO_RENDEZVOUS=[fd00::1]:9 |":                      "4 ranks, node 1 of 3, at [fd00::1]:9",
		trainer + "| -np 2 --node-rank 0 --master-port 8":              "2 ranks, node 0 of 3, at a:8",
		trainer + "| --nnodes 2 --master-addr b":                       "4 ranks, node 1 of 2, at b:29500",
		trainer + "| --nnodes 1":                                       "4 ranks, node 0 of 1, at :29500",
		trainer + "KOLO_COORDINATOR=c:1 |":                             "4 ranks, node 1 of 3, at :29500",
		trainer + "| KOLO_COORDINATOR=c:1":                             "4 ranks, node 1 of 3, at :29500",
		trainer + "KOLO_RANK=0 KOLO_WORLD_SIZE=1 | -np 2":              alone,
		trainer + "KOLO_RANK=2 KOLO_WORLD_SIZE=4 | -np 2":              alone,
		trainer + "PET_NODE_RANK=0 | -np 2 -H a,b":                     alone,
		"PET_NNODES=1 PET_NODE_RANK=0 PET_NPROC_PER_NODE=2 |":          alone,
		sky + "SKYPILOT_NUM_GPUS_PER_NODE=8 |":                         "8 ranks, node 1 of 2, at 10.0.0.1:4000",
		srun + "SLURM_GPUS_ON_NODE=2 MASTER_PORT=9 |":                  "2 ranks, node 1 of 2, at n2:9",
		srun + "MASTER_ADDR=n3 MASTER_PORT=9 | -np 2":                  "2 ranks, node 0 of 2, at n3:9",
		"JOB_COMPLETION_INDEX=1 WORLD_SIZE=3 MASTER_ADDR=a | -np 2":    "2 ranks, node 1 of 3, at a:29500",
		"JOB_COMPLETION_INDEX=0 MASTER_ADDR=a | -np 2 --nnodes 3":      "2 ranks, node 0 of 3, at a:29500",
		"JOB_COMPLETION_INDEX=5 KOLO_COORDINATOR=c:1 | -np 2":          alone,
		"RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=7 | -np 2":      "2 ranks, node 1 of 2, at a:7",
		"NODE_RANK=1 | -np 2 --nnodes 2 --node-rank 1 --master-addr a": "2 ranks, node 1 of 2, at a:29500",
		"SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=5 RANK=0 | -np 2":  alone,
		"SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 WORLD_SIZE=8 | -np 2":   alone,
	} {
		t.Run(line, func(t *testing.T) {
			f, err := parseUnder(t, line)
			require.NoError(t, err)
			assert.Equal(t, want, fmt.Sprintf("%d ranks, node %d of %d, at %s", f.Ranks.N, f.NodeRank, f.Nodes, f.Master))
		})
	}
}

func TestTorchrunsWordsCountRanks(t *testing.T) {
	count := func(word string) RankCount {
		f, err := parseUnder(t, "CUDA_VISIBLE_DEVICES=-1 PET_NPROC_PER_NODE="+word+" |")
		require.NoError(t, err)
		return f.Ranks
	}
	assert.Equal(t, RankCount{PerGPU: true}, count("gpu"))
	assert.Equal(t, count("cpu"), count("auto"))
	assert.Positive(t, count("cpu").N)
	assert.LessOrEqual(t, count("cpu").N, runtime.NumCPU())
}

func TestSeveralLaunchersNeverRunApartUnasked(t *testing.T) {
	for line, want := range map[string]string{
		trainer + "| -np 2 -H a,b":                                "run it only on node 0",
		trainer + "| --min-np 1":                                  "PET_NNODES=3 says that this is one of several launchers",
		trainer + "PET_MASTER_PORT=x |":                           `MASTER_PORT="x"`,
		trainer + "PET_NPROC_PER_NODE=many |":                     `PET_NPROC_PER_NODE="many"`,
		trainer + "KOLO_RENDEZVOUS=a |":                           "KOLO_RENDEZVOUS",
		sky + "SKYPILOT_NUM_GPUS_PER_NODE=0 |":                    "-np (or --num-proc) is required",
		srun + "SLURM_STEP_NUM_TASKS=4 | -np 2":                   "4 launchers on 2 nodes: give it --ntasks-per-node=1",
		"PET_NNODES=1:4 | -np 2":                                  "PET_NNODES=1:4, from Kubeflow, tells of other nodes",
		"JOB_COMPLETION_INDEX=1 | -np 2":                          "set WORLD_SIZE",
		"JOB_COMPLETION_INDEX=1 WORLD_SIZE=2 | -np 2":             "subdomain",
		"JOB_COMPLETION_INDEX=2 MASTER_ADDR=a | -np 2 --nnodes 2": "--node-rank 2 is not below --nnodes 2",
		"OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 | -np 2":   "give --master-addr",
	} {
		t.Run(line, func(t *testing.T) {
			_, err := parseUnder(t, line)
			assert.ErrorContains(t, err, want)
		})
	}
}
