// Command limit times the least that this host does for an allreduce, and prints what `kolo bench --json` does.
// It runs under kolo run, and uses Kolo's calls only to start the ranks together and to find the slowest.
//
//	limit -sizes 16M         every rank reads and writes a vector of its own, once
//	limit -swap -sizes 16M   every rank sends a ring's bytes to the next over loopback, and receives as many
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	_ "github.com/kolo-go/kolo/backends/tcp"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/bench"
	"github.com/kolo-go/kolo/internal/kernel"
)

// piece is the most that one system call moves, so that what was written is read while it is in the cache.
const piece = 256 << 10

func main() {
	swaps := flag.Bool("swap", false, "time a swap over sockets, and not a pass over memory")
	list := flag.String("sizes", "64M", "the sizes of the vector")
	budget := flag.Duration("time", time.Second, "how long to measure each size")
	flag.Parse()
	ctx := context.Background()
	m := must(distributed.Init(ctx))
	n := m.WorldSize()
	work := func(vector []byte) { kernel.Combine(driver.Float32, driver.Sum, vector, vector, vector) }
	if *swaps {
		work = connect(ctx, m).swap
	}
	for _, size := range must(bench.ParseSizes(*list)) {
		size = 4 * max(size/4, min(size, 1)) // as kolo bench rounds it
		moved := size
		if *swaps {
			moved = size * 2 * (n - 1) / n
		}
		vector := slices.Repeat([]byte{1}, moved)
		micros := must(bench.Time(ctx, m, *budget, func() { clear(vector) }, func() { work(vector) }))
		if m.Rank() == 0 {
			check(json.NewEncoder(os.Stdout).Encode(bench.Result{Ranks: n, Size: size, Micros: micros}))
		}
	}
	check(m.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal("limit: ", err)
	}
}

func must[T any](x T, err error) T {
	check(err)
	return x
}

// A ring holds a rank's sockets, which never block and which Go's poller does not watch.
type ring struct{ next, previous int }

func connect(ctx context.Context, m distributed.ComputationModel) ring {
	loopback := net.IPv4(127, 0, 0, 1)
	l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: loopback}))
	ports := must(distributed.AllGather(ctx, m, []int64{int64(l.Addr().(*net.TCPAddr).Port)}))
	next := &net.TCPAddr{IP: loopback, Port: int(ports[(m.Rank()+1)%len(ports)][0])}
	r := ring{next: detach(must(net.DialTCP("tcp", nil, next))), previous: detach(must(l.AcceptTCP()))}
	check(l.Close())
	switch { // two ranks share one connection, so that data carries the acknowledgements
	case len(ports) != 2:
	case m.Rank() == 0:
		r.previous = r.next
	default:
		r.next = r.previous
	}
	return r
}

// detach returns a descriptor for conn's socket, and closes conn.
func detach(conn *net.TCPConn) (fd int) {
	check(must(conn.SyscallConn()).Control(func(own uintptr) { fd = must(syscall.Dup(int(own))) }))
	check(conn.Close())
	return fd
}

// swap sends vector, and receives into the part that it has sent. It polls, and so needs a core.
func (r ring) swap(vector []byte) {
	for sent, received := 0, 0; received < len(vector); {
		if sent < len(vector) {
			sent += progress(syscall.Write(r.next, vector[sent:min(sent+piece, len(vector))]))
		}
		if received < sent {
			received += progress(syscall.Read(r.previous, vector[received:min(received+piece, sent)]))
		}
	}
}

// progress returns the bytes that a system call moved.
func progress(n int, err error) int {
	if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EINTR) {
		return 0
	}
	check(err)
	if n == 0 {
		log.Fatal("limit: the rank before this one has gone")
	}
	return n
}
