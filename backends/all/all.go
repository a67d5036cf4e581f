// Package all imports the backends tcp, mpi and nccl, so that one binary runs on any of them:
//
//	import _ "github.com/kolo-go/kolo/backends/all"
//
// Building needs no cgo, header or library, and MPI, NCCL and CUDA are loaded only
// by an Init that uses them. The binary is linked dynamically to the C library, even
// with CGO_ENABLED=0: for a static one, import only tcp.
package all

import (
	_ "github.com/kolo-go/kolo/backends/mpi"  // registers mpi
	_ "github.com/kolo-go/kolo/backends/nccl" // registers nccl
	_ "github.com/kolo-go/kolo/backends/tcp"  // registers tcp
)
