package bootstrap_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/testutil/binary"
	"github.com/kolo-go/kolo/internal/testutil/meettest"
)

const domain = ".set.ml.svc.cluster.local"

// A cluster is pods on one bridge. Their hosts file stands in for the cluster's DNS too.
type cluster map[string]*host

func newCluster(t *testing.T, names ...string) cluster {
	c, hub, hosts, file := cluster{}, newHost(t, "hub"), "127.0.0.1\tlocalhost\n", filepath.Join(t.TempDir(), "hosts")
	for i, name := range names {
		hosts += fmt.Sprintf("10.0.0.%d\t%s%s\t%[2]s\n", i+1, name, domain)
	}
	require.NoError(t, os.WriteFile(file, []byte(hosts), 0o600))
	hub.sh("ip link add br0 type bridge; ip link set br0 up")
	for i, name := range names {
		c[name] = newHost(t, name)
		hub.sh(fmt.Sprintf("ip link add v%d type veth peer name eth0 netns %s; ip link set v%[1]d master br0 up", i, c[name].pid))
		c[name].sh(fmt.Sprintf("ip link set eth0 up; ip address add 10.0.0.%d/24 dev eth0; mount --bind %s /etc/hosts", i+1, file))
	}
	return c
}

// container starts a command as the first process of a pod's container.
func (c cluster) container(pod, env string, argv ...string) func() (string, error) {
	return c[pod].start("KUBERNETES_SERVICE_HOST=10.0.0.254 KOLO_SECRET=a-secret-of-the-tests "+env,
		slices.Concat(strings.Fields("unshare --pid --kill-child --mount-proc"), argv)...)
}

func (c cluster) rank(pod, env string) func() (string, error) {
	return c.container(pod, env, meettest.Program(c[pod].t)...)
}

// indexed starts a rank with the index that ends its pod's name.
func (c cluster) indexed(pod, env string) func() (string, error) {
	return c.rank(pod, "JOB_COMPLETION_INDEX="+pod[len(pod)-1:]+" "+env)
}

func TestTheJobsOfAJobSet(t *testing.T) {
	t.Parallel()
	pods := []string{"set-w-0-0", "set-w-0-1", "set-w-1-0", "set-w-1-1"}
	c := newCluster(t, append(pods, "set-x-0-0")...)
	t.Run("are worlds of their own", func(t *testing.T) {
		var ranks []func() (string, error)
		for i, pod := range pods {
			ranks = append(ranks, c.indexed(pod, fmt.Sprint("WORLD_SIZE=2 KOLO_TEST_JOB=", i/2)))
		}
		met(t, ranks[:2])
		met(t, ranks[2:])
	})
	t.Run("do not mix at one address", func(t *testing.T) {
		env := "WORLD_SIZE=2 MASTER_ADDR=set-w-0-0 MASTER_PORT=4000"
		first := c.indexed("set-w-0-0", env)
		out, err := c.indexed("set-w-1-1", env)()
		require.Error(t, err, out)
		assert.Contains(t, out, "JOBSET_JOB_INDEX")
		met(t, []func() (string, error){first, c.indexed("set-w-0-1", env)})
	})
	t.Run("are one world if told", func(t *testing.T) {
		var ranks []func() (string, error)
		for i, pod := range pods {
			ranks = append(ranks, c.indexed(pod, fmt.Sprint("WORLD_SIZE=4 JOBSET_JOB_COUNT=2 JOBSET_JOB_INDEX=", i/2)))
		}
		for rank, wait := range ranks {
			assert.Contains(t, succeed(t, wait), fmt.Sprintf(`"Rank":%d,"Size":4,"LocalRank":0,"Nodes":4`, rank))
		}
	})
	t.Run("need an address beyond the first replicated job", func(t *testing.T) {
		env := "WORLD_SIZE=2 JOBSET_JOB_COUNT=2 JOBSET_JOB_INDEX="
		out, err := c.indexed("set-x-0-0", env+"1")()
		require.Error(t, err, out)
		assert.Contains(t, out, "later replicated jobs need MASTER_ADDR")
		met(t, []func() (string, error){c.indexed("set-w-0-0", env+"0"), c.indexed("set-x-0-0", env+"1 MASTER_ADDR=set-w-0-0")})
	})
}

func TestLaunchersInPodsFindNodeZero(t *testing.T) {
	if t.Parallel(); os.Getenv("KOLO_TEST_FULL_SIZE") == "" {
		t.Skip("it builds kolo, so it needs KOLO_TEST_FULL_SIZE=1")
	}
	c := newCluster(t, "a-master-0", "a-master-1")
	argv := append([]string{binary.Of(t, "cmd/kolo"), "run", "-np", "2"}, meettest.Program(t)...)
	for _, env := range [][2]string{
		{"WORLD_SIZE=2 JOB_COMPLETION_INDEX=0", "WORLD_SIZE=2 JOB_COMPLETION_INDEX=1"},
		{plain(0, 2, "localhost", 23456), plain(1, 2, "a-master-0", 23456)},
	} {
		out := succeed(t, c.container("a-master-0", env[0], argv...), c.container("a-master-1", env[1], argv...))
		assert.Equal(t, 2, meettest.Reports(t, out, 4)[3].Nodes)
	}
}

func TestAnIndexedJobIsToldWhatItLacks(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "train-1")
	c["no subdomain"] = newHost(t, "train-1")
	for _, tc := range []struct{ pod, env, want string }{
		{"train-1", "", "set WORLD_SIZE"},
		{"train-1", "WORLD_SIZE=2 KOLO_START_TIMEOUT=300ms", "train-0" + domain + ":29500.*headless Service"},
		{"no subdomain", "WORLD_SIZE=2", "need a place to meet.*subdomain"},
	} {
		out, err := c.rank(tc.pod, "JOB_COMPLETION_INDEX=1 "+tc.env)()
		require.Error(t, err, out)
		assert.Regexp(t, tc.want, out)
	}
}

func TestSchedulersFormAWorldAcrossPods(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a-master-0", "a-worker-0")
	const master = "a-master-0" + domain
	const trainer = "PET_NNODES=2 PET_NPROC_PER_NODE=auto PET_MASTER_PORT=29500 JOB_COMPLETION_INDEX=%[1]d PET_NODE_RANK=%[1]d PET_MASTER_ADDR=" + master
	for name, tc := range map[string]struct{ all, first string }{
		"Trainer":                          {all: trainer},
		"Trainer, with a script's default": {all: trainer + " MASTER_ADDR=localhost"},
		"Trainer, with a local master":     {all: trainer, first: "PET_MASTER_ADDR=localhost"},
		"a PyTorchJob with a local master": {all: "RANK=%d WORLD_SIZE=2 MASTER_PORT=23456 MASTER_ADDR=" + master, first: "MASTER_ADDR=localhost"},
		"LeaderWorkerSet":                  {all: "LWS_GROUP_SIZE=2 LWS_WORKER_INDEX=%d LWS_LEADER_ADDRESS=" + master},
	} {
		t.Run(name, func(t *testing.T) {
			met(t, []func() (string, error){c.rank("a-worker-0", fmt.Sprintf(tc.all, 1)), c.rank("a-master-0", fmt.Sprintf(tc.all, 0)+" "+tc.first)})
		})
	}
	t.Run("two SkyPilot tasks at once", func(t *testing.T) {
		rank := func(pod string, rank, task int) func() (string, error) {
			env := fmt.Sprintf("SKYPILOT_NUM_NODES=2 SKYPILOT_NODE_RANK=%d SKYPILOT_TASK_ID=sky-%d KOLO_TEST_JOB=%[2]d", rank, task)
			return c.container(pod, env, append([]string{"env", "SKYPILOT_NODE_IPS=10.0.0.1\n10.0.0.2"}, meettest.Program(t)...)...)
		}
		first, stranger := rank("a-master-0", 0, 1), rank("a-worker-0", 1, 2)
		met(t, []func() (string, error){first, rank("a-worker-0", 1, 1)})
		met(t, []func() (string, error){stranger, rank("a-master-0", 0, 2)})
	})
	t.Run("a script's job within the master stays on loopback", func(t *testing.T) {
		script := `export MASTER_PORT=4000; RANK=1 "$@" & "$@"; wait`
		argv := append([]string{"sh", "-c", script, "sh"}, meettest.Program(t)...)
		meettest.OnOneHost(t, succeed(t, c.container("a-master-0", plain(0, 2, "localhost", 23456), argv...)), 2)
	})
}

func TestALocalMasterOfAnUnknownLauncherIsToldTheCure(t *testing.T) {
	t.Parallel()
	a, b := pair(t, "10.0.0.1/24", "10.0.0.2/24")
	run := func(env string) []func() (string, error) {
		env += " KOLO_SECRET=a-secret-of-the-tests"
		return []func() (string, error){a.rank(plain(0, 2, "localhost", 29500) + env), b.rank(plain(1, 2, "10.0.0.1", 29500) + env)}
	}
	for _, wait := range run("KOLO_START_TIMEOUT=300ms") {
		out, err := wait()
		require.Error(t, err, out)
		assert.Contains(t, out, "KOLO_RENDEZVOUS_BIND=:29500")
	}
	met(t, run("KOLO_RENDEZVOUS_BIND=:29500"))
}
