package rabit

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// mock is a point at which a rank dies.
type mock struct{ rank, version, seqno, trial int }

func (m mock) String() string {
	return fmt.Sprintf("mock=%d,%d,%d,%d", m.rank, m.version, m.seqno, m.trial)
}

func parseMock(value string) (mock, error) {
	bad := errors.New("the value must be rank,version,seqno,ntrial: four whole numbers from 0")
	fields := strings.Split(value, ",")
	var n [4]int
	if len(fields) != len(n) {
		return mock{}, bad
	}
	for i, field := range fields {
		var err error
		if n[i], err = number(field, 0); err != nil {
			return mock{}, bad
		}
	}
	return mock{n[0], n[1], n[2], n[3]}, nil
}

// dieIfMocked kills the process as a crash would, with no deferred call and no goodbye to the others.
func (s *session) dieIfMocked(call string, version, seqno int) {
	here := mock{s.engine.Rank(), version, seqno, s.trial}
	if !slices.Contains(s.mocks, here) {
		return
	}
	fmt.Fprintf(os.Stderr, "[%d]@@@Hit Mock Error:%s (%v)\n", here.rank, call, here)
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	time.Sleep(time.Second)
	os.Exit(254) // the first process of a container cannot kill itself
}

// report prints a checkpoint's line of report_stats.
func (s *session) report(began time.Time, globalBytes, localBytes int) {
	if !s.reportStats || s.engine.Rank() != 0 {
		return
	}
	TrackerPrintf("[v%d] global_size=%d,local_size=%d,check_tcost=%.6f sec,allreduce_tcost=%.6f sec,between_chpt=%.6f sec",
		s.engine.Version(), globalBytes, localBytes, time.Since(began).Seconds(), s.reducing.Seconds(), began.Sub(s.versionBegan).Seconds())
	s.reducing, s.versionBegan = 0, time.Now()
}

func (s *session) timeReduction(began time.Time) { s.reducing += time.Since(began) }
