package bootstrap

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/netaddr"
	"github.com/kolo-go/kolo/internal/job/wire"
)

// PMI is the protocol in which MPICH's launcher and srun --mpi=pmi2 pass values
// within a job. A process gets one session, and must end it, or its exit kills
// the job. So the first meeting's endpoint is kept, and later ones return to it.
var pmi struct {
	sync.Mutex
	used     bool
	endpoint endpoint // with the launcher's share of the secret only
	port     int      // rank 0's
	err      error
}

func throughPMI(job env.Launch, n driver.Network) *discovery {
	pmi.Lock()
	defer pmi.Unlock()
	share := cmp.Or(pmi.endpoint.Secret, wire.NewSecret())
	d := &discovery{acrossHosts: !job.Hints.OneHost, ports: []int{pmi.port}, secret: job.Secret + share}
	if pmi.port == 0 {
		d.ports = append(env.PortsFor(wire.NewSecret(), n), 0) // unlike the kernel's choice, likely to stay free
	}
	d.find = func(ctx context.Context) (endpoint, error) {
		p, err := exchangeOnce(ctx, job, endpoint{})
		return endpoint{p.Addrs, job.Secret + p.Secret}, err
	}
	d.post = func(ctx context.Context, p endpoint) (func(), error) {
		_, err := exchangeOnce(ctx, job, endpoint{p.Addrs, share})
		return func() {}, err
	}
	return d
}

func exchangeOnce(ctx context.Context, job env.Launch, own endpoint) (endpoint, error) {
	pmi.Lock()
	defer pmi.Unlock()
	if !pmi.used {
		pmi.used = true
		pmi.endpoint, pmi.err = exchange(ctx, job, own)
		if pmi.err != nil {
			pmi.err = fmt.Errorf("meeting through the launcher (PMI_FD=%d; with KOLO_RENDEZVOUS it is not needed): %w", job.Hints.PMI, pmi.err)
		} else if job.Rank == 0 {
			_, pmi.port, _ = netaddr.SplitPort(netaddr.Split(own.Addrs)[0])
		}
	}
	return pmi.endpoint, pmi.err
}

// exchange holds a whole session, in which rank 0 gives its endpoint and all get it.
func exchange(ctx context.Context, job env.Launch, own endpoint) (endpoint, error) {
	conn, err := inherited(job.Hints.PMI)
	if err != nil {
		return endpoint{}, err
	}
	defer conn.Close() //nolint:errcheck // it is a copy
	s := &session{out: conn, in: bufio.NewReaderSize(conn, 4096)}
	ended := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = conn.SetDeadline(time.Now())
		close(ended)
	})
	s.begin()
	p := own
	if job.Rank == 0 {
		err = s.give(own, job.Size)
	} else {
		p, err = s.take(job.Rank)
	}
	if !stop() {
		<-ended
		if err != nil {
			err = fmt.Errorf("not all ranks came: %w", ctx.Err())
		}
	}
	timeout := time.Minute
	if err != nil {
		timeout = time.Second
	}
	_ = conn.SetDeadline(time.Now().Add(timeout))
	s.err = nil
	s.ask("finalize_ack", "cmd=finalize")
	return p, cmp.Or(err, s.err)
}

// inherited returns a copy of a socket that this process got from its parent.
func inherited(fd int) (net.Conn, error) {
	// If a wrapper has closed it, the number may now be one of this program's own files.
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 && !env.Claimed(fd) {
		return nil, errors.New("this process did not inherit the socket")
	}
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(dup), "PMI_FD")
	defer f.Close() //nolint:errcheck // the connection has its own copy
	return net.FileConn(f)
}

// A session does nothing after its first error.
type session struct {
	out   io.Writer
	in    *bufio.Reader
	space string // the name of the job's key-value store
	err   error
}

func (s *session) begin() {
	s.ask("response_to_init", "cmd=init pmi_version=1 pmi_subversion=1")
	s.space = s.ask("my_kvsname", "cmd=get_my_kvsname")["kvsname"]
}

func (s *session) put(key, value string) {
	s.ask("put_result", "cmd=put kvsname="+s.space+" key="+key+" value="+value)
}

// get returns a value that was put before the last barrier.
func (s *session) get(key string) string {
	return s.ask("get_result", "cmd=get kvsname="+s.space+" key="+key)["value"]
}

func (s *session) barrier() { s.ask("barrier_out", "cmd=barrier_in") }

// ask sends a line, and returns the fields of the answer.
func (s *session) ask(want, line string) map[string]string {
	if s.err != nil {
		return nil
	}
	var answer []byte
	_, s.err = io.WriteString(s.out, line+"\n")
	if s.err == nil {
		answer, s.err = s.in.ReadSlice('\n')
	}
	fields := map[string]string{}
	for field := range strings.FieldsSeq(string(answer)) {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	if rc := cmp.Or(fields["rc"], "0"); s.err == nil && (fields["cmd"] != want || rc != "0") {
		s.err = fmt.Errorf("wanted %s, but got cmd=%s rc=%s %s", want, fields["cmd"], rc, fields["msg"])
	}
	return fields
}
