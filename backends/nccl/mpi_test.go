package nccl_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/backends/mpi"
	"github.com/kolo-go/kolo/distributed"
)

// loopback keeps either MPI's traffic on this machine.
var loopback = []string{
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_oob_tcp_if_include=127.0.0.0/8", "PRTE_MCA_oob_tcp_if_include=127.0.0.0/8",
	"UCX_NET_DEVICES=lo", "UCX_TLS=self,sm", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo",
}

func TestMeetingOverMPI(t *testing.T) {
	for name, mpirun := range map[string][]string{
		"openmpi": {"mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"},
		"mpich":   {"mpirun.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			if isRank {
				overMPI(t)
				return
			}
			if _, err := exec.LookPath(mpirun[0]); err != nil && inCI {
				t.Fatal(err)
			} else if err != nil {
				t.Skip(err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			argv, env := self(t)
			if !inCI || race {
				argv = append(argv, "-test.skip=//world=/^([^D]|D[^e]|De[^v])") // all but the device checks
			}
			cmd := exec.CommandContext(ctx, mpirun[0], slices.Concat(mpirun[1:], []string{"-n", strconv.Itoa(few)}, argv)...)
			cmd.Env = slices.Concat(os.Environ(), env, gpus(t, few), loopback, []string{"KOLO_MPI_RETAIN=1"})
			cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", out)
			require.Equal(t, few, passes(string(out), fmt.Sprintf("%s/world=%d/DeviceOps", t.Name(), few)), "%s", out)
		})
	}
}

func overMPI(t *testing.T) {
	var log bytes.Buffer
	m := must(distributed.Init(t.Context(), distributed.WithLogger(slog.New(slog.NewTextHandler(&log, nil))), distributed.WithLogLevel(slog.LevelInfo)))
	require.Contains(t, log.String(), "transport=mpi")
	require.NoError(t, m.Close())
	t.Run("deadline", deadlineOnDevice)
	conform(t, few)
	require.NoError(t, mpi.Finalize(t.Context()))
}
