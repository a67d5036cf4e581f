// Package nccl is the backend for NVIDIA GPUs. Import it for its effect, and
// choose it with KOLO_BACKEND=nccl or [distributed.WithBackend]:
//
//	import _ "github.com/kolo-go/kolo/backends/nccl"
//
// Each rank has one GPU. Buffers from [distributed.NewBuffer] and
// [distributed.WrapBuffer] go through NCCL. Everything else goes through the
// host's backend: mpi under an MPI's launcher if it is imported, and tcp otherwise.
//
// NCCL and the CUDA driver are loaded by Init, so building needs neither.
package nccl

import (
	_ "github.com/kolo-go/kolo/backends/tcp" // the host's backend
	"github.com/kolo-go/kolo/distributed/driver"
	"github.com/kolo-go/kolo/internal/backend"
)

// The parts of the backend
//
// A [conn] is one rank's end of a group. It embeds the host's Conn, which makes the agreement
// check and carries all host memory, and [device] is its calls on device memory. A [comm] is an
// NCCL communicator with the thread that owns it, which runs one job at a time. A [gpu] is what
// all of a process's models on one GPU share: the context, a thread for copies and allocations, and the
// [sequencer] that orders their launches. A [queue] puts the steps of a conn's collective on one stream.

func init() { backend.Register("nccl", open) }

var _ interface {
	hostConn
	driver.Allocator
	driver.Accelerator
} = (*conn)(nil)
