package rabit

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
)

func TestArguments(t *testing.T) {
	a, rest, err := parse(strings.Fields(`data.txt mock=1,2,3,4 eta=0.1 -k=3 rabit_local_replica=3 mock=0,0,0,0 rabit_timeout=true
		rabit_timeout_sec=5 rabit_reduce_buffer=256MB rabit_global_replica=5 rabit_bootstrap_cache=1 rabit_tracker_uri=NULL mock`), 7)
	require.NoError(t, err)
	assert.Equal(t, []string{"data.txt", "eta=0.1", "-k=3", "mock"}, rest)
	assert.Equal(t, arguments{replicas: 3, timeout: true, seconds: 5, trial: 7, mocks: []mock{{1, 2, 3, 4}, {}}}, a)
	assert.Equal(t, 5*time.Second, a.recoveryLimit())

	a, _, err = parse([]string{"rabit_timeout_sec=5", "rabit_num_trial=1"}, 7)
	require.NoError(t, err)
	assert.Equal(t, arguments{replicas: 2, seconds: 5, trial: 1}, a)
	assert.Zero(t, a.recoveryLimit())
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"rabit_local_replicas=2":             "no such setting",
		"rabit_local_replica=0":              "at least 1",
		"rabit_timeout=soon":                 "true or false",
		"rabit_reduce_buffer=256":            "such as 256MB",
		"rabit_reduce_buffer=B":              "such as 256MB",
		"rabit_engine=robust":                "standard, mock and mpi",
		"rabit_tracker_uri=127.0.0.1":        "kolo run",
		"mock=":                              "rank,version,seqno,ntrial",
		"mock=1,1,1":                         "rank,version,seqno,ntrial",
		"mock=1,1,1,1,1":                     "rank,version,seqno,ntrial",
		"mock=1,x,1,1":                       "rank,version,seqno,ntrial",
		"mock=1,1,-1,1":                      "rank,version,seqno,ntrial",
		"mock=0,0,0,0 rabit_engine=standard": "belong to the mock engine",
		"mock=1,0,0,0":                       "no rank 1 among 1",
		"rabit_world_size=2":                 "the job has 1",
	} {
		_, err := Init(t.Context(), strings.Fields(args))
		require.ErrorIs(t, err, distributed.ErrInvalid, args)
		assert.ErrorContains(t, err, want)
		assert.ErrorIs(t, Finalize(t.Context()), ErrNotInitialized)
	}
}

func TestUnderDMLCsLauncher(t *testing.T) {
	t.Setenv("DMLC_TRACKER_URI", "127.0.0.1")
	_, err := Init(t.Context(), nil)
	assert.ErrorIs(t, err, errNoTracker)
}
