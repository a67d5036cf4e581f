package main

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/testutil/tcptest"
)

func TestASchedulersLaunchersFormOneJob(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ vars, flags string }{
		"Kubeflow Trainer": {vars: "PET_NNODES=2 PET_NODE_RANK=NODE PET_NPROC_PER_NODE=2 PET_MASTER_ADDR=127.0.0.1 PET_MASTER_PORT=PORT"},
		"SkyPilot":         {vars: "SKYPILOT_NUM_NODES=2 SKYPILOT_NODE_RANK=NODE SKYPILOT_NUM_GPUS_PER_NODE=2 SKYPILOT_NODE_IPS=127.0.0.1\n127.0.0.2 MASTER_PORT=PORT"},
		"LeaderWorkerSet":  {"LWS_GROUP_SIZE=2 LWS_WORKER_INDEX=NODE LWS_LEADER_ADDRESS=127.0.0.1 MASTER_PORT=PORT", "-np 2"},
		"an Indexed Job":   {"WORLD_SIZE=2 JOB_COMPLETION_INDEX=NODE MASTER_ADDR=127.0.0.1 MASTER_PORT=PORT", "-np 2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr, err := tcptest.FreeAddr()
			require.NoError(t, err)
			_, port, err := net.SplitHostPort(addr)
			require.NoError(t, err)
			var launchers []*launcher
			for node := range 2 {
				l := newLauncher(t, append(strings.Fields("run --no-tag "+c.flags), os.Args[0], asHorovodRank)...)
				vars := strings.NewReplacer("=NODE", fmt.Sprint("=", node), "=PORT", "="+port).Replace(c.vars)
				l.Env = append(l.Env, strings.Split(vars+" KOLO_SECRET=a-secret-of-the-tests KOLO_BIND_ADDR=127.0.0.1", " ")...)
				launchers = append(launchers, l.start())
			}
			for node, l := range launchers {
				require.Zero(t, l.finish(), "%s", &l.stderr)
				assert.ElementsMatch(t, []string{fmt.Sprintf("rank %d of 4", 2*node), fmt.Sprintf("rank %d of 4", 2*node+1)}, linesOf(l.stdout.String()))
				assert.Contains(t, l.stderr.String(), "one of 2 launchers")
			}
		})
	}
}
