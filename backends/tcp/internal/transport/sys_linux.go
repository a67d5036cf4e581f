//go:build !portable

package transport

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The calls on sockets never block, so they skip the runtime's hand-over of the thread.

func send(fd int, head, body []byte) (int, error) {
	if len(body) == 0 { // spares the kernel a header and a list to copy
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(head))), uintptr(len(head)), unix.MSG_NOSIGNAL, 0, 0)
		return transferred(int(n), errno, false)
	}
	iov := [2]unix.Iovec{{Base: unsafe.SliceData(head)}, {Base: unsafe.SliceData(body)}}
	iov[0].SetLen(len(head))
	iov[1].SetLen(len(body))
	msg := unix.Msghdr{Iov: &iov[0]}
	msg.SetIovlen(len(iov))
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), unix.MSG_NOSIGNAL)
	return transferred(int(n), errno, false)
}

func receive(fd int, buf []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), 0, 0, 0)
	return transferred(int(n), errno, true)
}

// holdsUnsent reports whether a TCP socket has bytes that it has not yet put on the wire.
func holdsUnsent(fd int) bool {
	n, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQNSD)
	return n > 0
}

// stopPacing gives a socket the congestion control that every kernel allows. Within a
// host there is no congestion, and a default such as BBR paces a socket to half its speed.
func stopPacing(fd int) { _ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") }

// acknowledge sends any acknowledgement that TCP is holding back.
func acknowledge(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) }

// poller tells Peers when their sockets are ready. A socket is armed in its
// epoll set for one event at a time, and the set itself sleeps in Go's netpoller.
type poller struct {
	fd   int
	file *os.File
	done chan struct{}

	mu      sync.Mutex
	sockets map[int32]*socket
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	_ = unix.SetNonblock(fd, true) // cannot fail on a new descriptor
	p := &poller{fd: fd, file: os.NewFile(uintptr(fd), "epoll"), done: make(chan struct{}), sockets: make(map[int32]*socket)}
	raw, err := p.file.SyscallConn()
	if err != nil {
		_ = p.file.Close()
		return nil, err
	}
	go func() {
		defer close(p.done)
		ready := make([]unix.EpollEvent, 64)
		_ = raw.Read(func(uintptr) bool { // returns when the file is closed
			for p.dispatch(ready) {
			}
			return false
		})
	}()
	return p, nil
}

// dispatch serves the ready sockets, and reports whether there may be more.
func (p *poller) dispatch(ready []unix.EpollEvent) bool {
	n, err := unix.EpollWait(p.fd, ready, 0)
	for _, event := range ready[:max(n, 0)] {
		p.mu.Lock()
		k := p.sockets[event.Fd]
		p.mu.Unlock()
		k.ready()
	}
	return n == len(ready) || err == unix.EINTR
}

// add prepares for watching a socket, until the poller is closed.
func (p *poller) add(k *socket) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sockets[int32(k.fd)] = k
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, k.fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT, Fd: int32(k.fd)}))
}

// watch calls k.ready once, at one of the events. It replaces any earlier watch.
func (p *poller) watch(k *socket, e events) {
	_ = unix.EpollCtl(p.fd, unix.EPOLL_CTL_MOD, k.fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT | uint32(e), Fd: int32(k.fd)}) // it was added
}

// close stops the poller, once its Peers are closed.
func (p *poller) close() {
	_ = p.file.Close()
	<-p.done
}
