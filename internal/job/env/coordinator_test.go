package env

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIndex(t *testing.T) {
	for vars, want := range map[string]string{
		"KOLO_RANK=2":                           "2 of 0",
		"JOB_COMPLETION_INDEX=0":                "0 of 0",
		"JOB_COMPLETION_INDEX=1 WORLD_SIZE=3":   "1 of 3",
		"SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4": "3 of 4",
		"LSF_PM_TASKID=1":                       "0 of 0",
		"KOLO_RANK=x":                           "want a whole number",
		"WORLD_SIZE=3":                          "no variable gives this process a rank",

		"JOB_COMPLETION_INDEX=1 JOBSET_JOB_INDEX=1 JOBSET_JOB_COUNT=2 WORLD_SIZE=4": "3 of 4",
		"JOB_COMPLETION_INDEX=1 JOBSET_JOB_INDEX=1 JOBSET_JOB_COUNT=2":              "needs WORLD_SIZE",
	} {
		t.Run(vars, func(t *testing.T) {
			for v := range strings.FieldsSeq(vars) {
				name, value, _ := strings.Cut(v, "=")
				t.Setenv(name, value)
			}
			if rank, size, err := Index(); err != nil {
				assert.ErrorContains(t, err, want)
			} else {
				assert.Equal(t, want, fmt.Sprint(rank, " of ", size))
			}
		})
	}
}
