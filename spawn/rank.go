package spawn

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/codec"
	"github.com/kolo-go/kolo/internal/keeper"
	"github.com/kolo-go/kolo/internal/settings"
)

// rank is the launcher's record of one process.
type rank struct {
	id   int
	host string
	env  environment
	cpus []int

	outputs    []inflow
	taskPipe   *os.File      // a worker's
	readReport func() []byte // a worker's; call it once the process has ended

	ended time.Time // zero while it runs
	exit  *ExitError
	value []byte
	err   error
}

// start asks the keeper for r's process, and connects its pipes.
func (j *job) start(r *rank) error {
	var ours, theirs []*os.File
	defer func() { closeAll(theirs) }()
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	theirs = append(theirs, null)
	last := 2
	if j.task != nil {
		last = reportFD
		r.env.forSelf()[workerMarker] = "1"
	}
	for fd := 1; fd <= last; fd++ {
		our, their, err := os.Pipe()
		if err != nil {
			closeAll(ours)
			return err
		}
		if fd == taskFD {
			our, their = their, our
		}
		ours, theirs = append(ours, our), append(theirs, their)
	}

	stdin := null
	if r.id == 0 && j.stdin != nil {
		stdin = j.stdin
	}
	r.env[settings.EnvRendezvous], r.env[settings.EnvSecret] = j.rendezvous.Addr(), j.secret
	process := keeper.Process{ID: r.id, Path: j.path, Args: j.args, Env: r.env.list(), CPUs: r.cpus}
	if err := j.keeper.Start(process, append([]*os.File{stdin}, theirs[1:]...)); err != nil {
		closeAll(ours)
		return err
	}
	j.forward(r, ours[0], "stdout", j.stdout)
	j.forward(r, ours[1], "stderr", j.stderr)
	if j.task != nil {
		j.assign(r, ours[taskFD-1], ours[reportFD-1])
	}
	return nil
}

func (j *job) forward(r *rank, pipe *os.File, stream string, w io.Writer) {
	tag := ""
	if j.tags {
		tag = fmt.Sprintf("[%d]<%s>:", r.id, stream)
	}
	r.outputs = append(r.outputs, inflow{pipe})
	j.copying.Go(func() {
		copyLines(inflow{pipe}, tag, func(lines []byte) { j.out.write(w, lines) })
		_ = pipe.Close()
	})
}

// assign sends a worker its task and begins to collect its report.
func (j *job) assign(r *rank, taskPipe, reportPipe *os.File) {
	r.taskPipe = taskPipe
	j.copying.Go(func() {
		_, _ = taskPipe.Write(j.task) // fails only if the rank does
		_ = taskPipe.Close()
	})
	read := make(chan []byte, 1)
	j.copying.Go(func() {
		packed, _ := io.ReadAll(inflow{reportPipe}) // a part does not decode
		_ = reportPipe.Close()
		read <- packed
	})
	r.readReport = func() []byte {
		inflow{reportPipe}.finish()
		return <-read
	}
}

// settle records how r ended: with an exit status, or else with err.
func (r *rank) settle(exit *ExitError, err error) {
	r.ended, r.exit, r.err = time.Now(), exit, err
	if exit != nil && exit.Code != 0 {
		r.err = exit
	}
	if r.readReport == nil {
		return
	}
	_ = r.taskPipe.Close()
	rep, bad := codec.Unmarshal[report](r.readReport())
	r.value = rep.Value
	if rep.Err != nil {
		r.err = rep.Err.unpack()
	} else if bad != nil && r.err == nil {
		r.err = errors.New("the process exited with status 0 before its function returned")
	}
}

func (r *rank) lostPeer() bool {
	_, ok := errors.AsType[*distributed.PeerError](r.err)
	return ok
}

// signaled also counts the status by which a shell passes on a command's signal.
func (r *rank) signaled() bool { return r.exit != nil && r.exit.Code > 128 && r.exit.Code <= 128+64 }
