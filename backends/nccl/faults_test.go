package nccl_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/groups"
	"github.com/kolo-go/kolo/internal/backend"
	"github.com/kolo-go/kolo/internal/testutil/gputest"
	"github.com/kolo-go/kolo/spawn"
)

type fullConn interface {
	driver.Conn
	driver.Checker
	driver.Reducer
	driver.AllToAller
	driver.Messenger
	backend.Hooked
}

// hooked is the host's backend, with a hook that follows the ranks' agreement on the turn of a launch.
type hooked struct {
	fullConn
	hook func() error
}

func (h hooked) AllReduce(ctx context.Context, buf []byte, r driver.Reduction) error {
	if err := h.fullConn.AllReduce(ctx, buf, r); err != nil || r.Type != driver.Uint64 || r.Op != driver.Max {
		return err
	}
	return h.hook()
}

// stuck is a world whose last rank agrees on its second allreduce and
// then runs a function, while the others wait for it on their GPUs.
type stuck struct {
	distributed.ComputationModel
	side   distributed.ComputationModel // a duplicate, on which nothing is hooked
	buffer distributed.Buffer
}

func newStuck(t *testing.T, instead func(s *stuck) error) *stuck {
	s, calls, name := new(stuck), 0, "tcp"
	if strings.HasPrefix(t.Name(), "TestMeetingOverMPI") {
		name = "mpi"
	}
	tcp := backend.Lookup(name)
	backend.Register(name, func(ctx context.Context, cfg backend.Config) (driver.Conn, error) {
		conn, err := tcp(ctx, cfg)
		if err != nil {
			return nil, err
		}
		return hooked{conn.(fullConn), func() error {
			if calls++; calls == 1 || s.Rank() < s.WorldSize()-1 {
				return nil
			}
			return instead(s)
		}}, nil
	})
	s.ComputationModel = start(t)
	backend.Register(name, tcp)
	s.side = must(s.NewGroup(t.Context(), groups.Range(0, s.WorldSize())))
	usable(t, s)
	require.Equal(t, 1, calls)
	s.buffer = upload(t, s, 1, 2, 3)
	return s
}

func (s *stuck) reduce(ctx context.Context) error {
	return distributed.AllReduceBuffer(ctx, s, s.buffer, distributed.Sum)
}

var errLate = errors.New("it came too late")

func TestDeadlineOnDevice(t *testing.T) {
	onRanks(t, few, gpus(t, few), func() { deadlineOnDevice(t) })
}

func deadlineOnDevice(t *testing.T) {
	s := newStuck(t, func(s *stuck) error { return errors.Join(errLate, s.side.Barrier(t.Context())) })
	switch s.Rank() {
	case 0:
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, s.reduce(ctx), context.DeadlineExceeded)
		require.NoError(t, s.side.Barrier(t.Context()))
	case s.WorldSize() - 1:
		require.ErrorIs(t, s.reduce(t.Context()), errLate)
	default:
		requireLost(t, s.reduce(t.Context()), 0, "gave up on AllReduce")
		require.NoError(t, s.side.Barrier(t.Context()))
	}
	s.buffer.Free() // which would wait for a kernel that still ran
	usable(t, s.side)
}

func TestAbortOnDevice(t *testing.T) {
	onRanks(t, few, gpus(t, few), func() {
		cause := errors.New("the disk is full")
		s := newStuck(t, func(s *stuck) error { return distributed.RecvInto(t.Context(), s.side, []int{0}, 0) })
		if s.Rank() != 0 {
			requireLost(t, s.reduce(t.Context()), 0, cause.Error())
			return
		}
		time.AfterFunc(300*time.Millisecond, func() { s.Abort(cause) })
		require.ErrorIs(t, s.reduce(t.Context()), cause)
	})
}

func TestRankLostOnDevice(t *testing.T) {
	for name, c := range map[string]struct {
		signal syscall.Signal
		words  string
	}{"killed": {syscall.SIGKILL, "it died"}, "frozen": {syscall.SIGSTOP, "silent"}} {
		t.Run(name, func(t *testing.T) {
			if !isRank {
				out, err := launch(t, few, append(gpus(t, few), "KOLO_PEER_TIMEOUT=1s"))
				var failed *spawn.RankError
				require.ErrorAs(t, err, &failed, out)
				require.Equal(t, few-1, failed.Rank, out)
				require.Equal(t, few-1, passes(out, t.Name()), out)
				return
			}
			s := newStuck(t, func(*stuck) error {
				time.Sleep(50 * time.Millisecond)
				require.NoError(t, syscall.Kill(os.Getpid(), c.signal))
				select {}
			})
			pids := must(distributed.AllGatherValue(t.Context(), s, os.Getpid()))
			requireLost(t, s.reduce(t.Context()), few-1, c.words)
			if s.Rank() == 0 && c.signal == syscall.SIGSTOP {
				require.NoError(t, syscall.Kill(pids[few-1], syscall.SIGKILL))
			}
			require.NoError(t, s.buffer.Zero())
			require.Equal(t, []int{0, 0, 0}, download[int](t, s.buffer))
		})
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// While a kernel waits for a rank, copies and frees go on.
func TestWaitingOnDeviceBlocksNothing(t *testing.T) {
	onRanks(t, 2, gpus(t, 2), func() {
		const wait = 500 * time.Millisecond
		s := newStuck(t, func(s *stuck) error {
			defer time.Sleep(wait)
			return s.side.Barrier(t.Context())
		})
		usable(t, s.side)
		result := make(chan error, 1)
		if s.Rank() == 1 {
			result <- s.reduce(t.Context())
		} else {
			go func() { result <- s.reduce(t.Context()) }()
			time.Sleep(50 * time.Millisecond)
			upload(t, s, 1).Free()
			require.NoError(t, s.side.Barrier(t.Context()))
			before := processorTime()
			result <- <-result
			if !onRealGPUs { // where NCCL's own thread polls
				require.Less(t, processorTime()-before, wait/4, "processor time of the wait")
			}
		}
		usable(t, s.side)
		require.NoError(t, <-result)
		require.Equal(t, []int{2, 4, 6}, download[int](t, s.buffer))
		if s.buffer.Free(); !onRealGPUs {
			require.Eventually(t, func() bool { return must(gputest.Count()).Allocations == 0 }, 10*time.Second, time.Millisecond)
		}
	})
}

// NCCL's error names no rank, so the others hear of the one that got it.
func TestErrorFromNCCL(t *testing.T) {
	t.Parallel()
	onRanks(t, 2, double(t, gputest.Machine{GPUs: 2}), func() {
		m := start(t)
		if m.Rank() == 1 {
			require.NoError(t, os.Setenv(gputest.FaultVariable, string(gputest.RemoteError))) //nolint:usetesting // the process is this test's
		}
		err := distributed.AllReduceBuffer(t.Context(), m, upload(t, m, 1), distributed.Sum)
		require.ErrorContains(t, err, "ncclCommGetAsyncError")
		if m.Rank() == 0 {
			requireLost(t, err, 1, "it aborted")
		}
	})
}

func TestPeerClosesFirst(t *testing.T) {
	for name, call := range map[string]func(context.Context, distributed.ComputationModel, distributed.Buffer) error{
		"send": func(ctx context.Context, m distributed.ComputationModel, b distributed.Buffer) error {
			return distributed.SendBuffer(ctx, m, b, 1)
		},
		"allreduce": func(ctx context.Context, m distributed.ComputationModel, b distributed.Buffer) error {
			return distributed.AllReduceBuffer(ctx, m, b, distributed.Sum)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, 2, append(gpus(t, 2), "KOLO_CHECK=0"), func() {
				m := start(t)
				if usable(t, m); m.Rank() == 1 {
					time.Sleep(50 * time.Millisecond)
					return
				}
				requireLost(t, call(t.Context(), m, upload(t, m, 1)), 1, "finished")
			})
		})
	}
}
