package spawn

import (
	"errors"
	"strconv"
	"time"

	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/codec"
	"github.com/kolo-go/kolo/internal/place"
	"github.com/kolo-go/kolo/internal/settings"
)

// rank is the launcher's record of one process.
type rank struct {
	id   int
	host string
	site *site // nil if another launcher runs it
	env  environment
	cpus []int

	started bool
	running bool      // from its start until its process group is empty
	ended   time.Time // zero until its process has
	exit    *ExitError
	value   []byte
	err     error
}

// start asks r's site for its process, and connects its output.
func (j *job) start(r *rank) error {
	if j.Task != nil {
		r.env.forSelf()[workerMarker] = "1"
	}
	r.env[settings.EnvRendezvous], r.env[settings.EnvSecret] = j.meetAt, j.secret
	r.env[envRestarts] = strconv.Itoa(j.restarts)
	p := place.Process{ID: r.id, Env: r.env.list(), CPUs: r.cpus}
	if r.id == 0 {
		p.Stdin = j.stdin
	}
	files, err := j.outputFiles(r)
	if err != nil {
		return err
	}
	stdout, stderr, err := r.site.Start(p)
	if err != nil {
		return errors.Join(err, files[0].Close(), files[1].Close())
	}
	r.started, r.running = true, true
	j.forward(r, stdout, "stdout", j.stdout, files[0])
	j.forward(r, stderr, "stderr", j.stderr, files[1])
	return nil
}

// settle records how r ended: with an exit status, or else with err.
func (r *rank) settle(exit *ExitError, err error) {
	r.ended, r.exit, r.err = time.Now(), exit, err
	if exit != nil && exit.Code != 0 {
		r.err = exit
	}
}

// readReport adds what a settled worker had to say.
func (r *rank) readReport(packed []byte) {
	rep, bad := codec.Unmarshal[report](packed)
	r.value = rep.Value
	if rep.Err != nil {
		r.err = rep.Err.unpack()
	} else if bad != nil && r.err == nil {
		r.err = errors.New("the process exited with status 0 before its function returned")
	}
}

func (r *rank) unsettled() bool { return r.ended.IsZero() }

func (r *rank) lostPeer() bool {
	_, ok := errors.AsType[*distributed.PeerError](r.err)
	return ok
}

// signaled also counts the status by which a shell passes on a command's signal.
func (r *rank) signaled() bool { return r.exit != nil && r.exit.Code > 128 && r.exit.Code <= 128+64 }
