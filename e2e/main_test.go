// Package e2e_test runs whole jobs as users do: over ssh between hosts that are network namespaces, and under Slurm.
package e2e_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	_ "github.com/kolo-go/kolo/backends/tcp"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/elastic"
	"github.com/kolo-go/kolo/internal/testutil/killtest"
	"github.com/kolo-go/kolo/internal/testutil/meettest"
	"github.com/kolo-go/kolo/internal/testutil/slurmtest"
	"github.com/kolo-go/kolo/spawn"
)

// role is the variable that makes the test binary one of the programs below.
const role = "E2E_ROLE"

func TestMain(m *testing.M) {
	killtest.Main()
	meettest.Main()
	spawn.Main()
	switch os.Getenv(role) {
	case "stuck":
		fmt.Println(stuckRank())
		os.Exit(1)
	case "traced":
		if err := tracedRank(context.Background()); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	case "counter":
		os.Exit(counter())
	case "node":
		launchNode(os.Args[1:])
	default:
		goleak.VerifyTestMain(withSlurm{m})
	}
}

type withSlurm struct{ *testing.M }

func (m withSlurm) Run() int {
	defer slurmtest.Stop()
	return m.M.Run()
}

// launchNode is the launcher of one of three nodes. Its arguments are the node, its number of ranks and node 0's address.
func launchNode(args []string) {
	node, _ := strconv.Atoi(args[0])
	n, _ := strconv.Atoi(args[1])
	results, err := sum.Run(context.Background(), n, 1, spawn.WithNode(node, 3, args[2]))
	fmt.Println(values(results), err)
}

// stuckRank is one of a job whose rank 2 never comes to a barrier.
func stuckRank() error {
	m, err := distributed.Init(context.Background())
	if err != nil {
		return err
	}
	fmt.Println("up")
	if m.Rank() == 2 {
		time.Sleep(time.Hour)
	}
	return m.Barrier(context.Background())
}

var sum = spawn.Register("sum", func(ctx context.Context, x int) (int, error) {
	m, err := distributed.Init(ctx)
	if err != nil {
		return 0, err
	}
	total, err := distributed.AllReduceValue(ctx, m, x, distributed.Sum)
	return total, errors.Join(err, m.Close())
})

var echo = spawn.Register("echo", func(_ context.Context, data []byte) ([]byte, error) { return data, nil })

// spin prints the job's secret once the ranks have met, and returns the time at which a barrier fails.
var spin = spawn.Register("spin", func(ctx context.Context, _ struct{}) (int64, error) {
	secret := os.Getenv("KOLO_SECRET") // Init takes it
	m, err := distributed.Init(ctx)
	if err != nil {
		return 0, err
	}
	defer m.Close() //nolint:errcheck // the model has failed
	fmt.Println(secret)
	for err == nil {
		time.Sleep(10 * time.Millisecond)
		err = m.Barrier(ctx)
	}
	return time.Now().UnixNano(), err
})

// course says which ranks' first processes kill themselves in survive, and how many ranks the job ends with.
type course struct {
	Killed    map[int]bool
	FinalSize int
}

type survivor struct{ Rank, Attempt int }

// survive counts steps in an elastic state. Rank 0 prints the size of each world.
var survive = spawn.Register("survive", func(ctx context.Context, c course) (s survivor, _ error) {
	const faultStep = 3
	id, _ := strconv.Atoi(os.Getenv("KOLO_RANK"))
	s.Attempt, _ = strconv.Atoi(os.Getenv("KOLO_RESPAWN_COUNT"))
	var step int
	state, err := elastic.NewState(elastic.Value("step", &step))
	if err != nil {
		return s, err
	}
	err = elastic.Run(ctx, state, func(ctx context.Context, m distributed.ComputationModel) (err error) {
		if s.Rank = m.Rank(); s.Rank == 0 {
			fmt.Println("size", m.WorldSize())
		}
		for ; err == nil && (step <= 2*faultStep || m.WorldSize() != c.FinalSize); time.Sleep(2 * time.Millisecond) {
			if step >= faultStep && c.Killed[id] && s.Attempt == 0 {
				return syscall.Kill(os.Getpid(), syscall.SIGKILL)
			}
			step++
			err = state.Commit(ctx, m)
		}
		return err
	})
	return s, err
})

func sh(script string) []string { return []string{"sh", "-c", script} }

func values[R any](results []spawn.Result[R]) (all []R) {
	for _, r := range results {
		all = append(all, r.Value)
	}
	return all
}

// onLines is a writer that acts once, when it has been given n lines.
type onLines struct {
	n    int
	act  func()
	text bytes.Buffer
}

func (w *onLines) Write(p []byte) (int, error) {
	w.text.Write(p)
	if w.act != nil && bytes.Count(w.text.Bytes(), []byte("\n")) >= w.n {
		w.act()
		w.act = nil
	}
	return len(p), nil
}
