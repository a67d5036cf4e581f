package env

import (
	"errors"
	"slices"
	"strconv"
)

// The variables through which Kolo's launcher says that workers may come and go.
const (
	MembershipVar   = "KOLO_MEMBERSHIP"
	RespawnCountVar = "KOLO_RESPAWN_COUNT"
)

// Mode says what the launcher does when a worker dies.
type Mode int

// The modes.
const (
	Fixed   Mode = iota // it ends the job
	Respawn             // it starts that rank again
	Elastic             // the others go on, and are assigned new ranks
)

var modeNames = []string{"fixed", "respawn", "elastic"}

func (m Mode) String() string { return modeNames[m] }

// Membership is how a worker belongs to its job.
type Membership struct {
	Mode    Mode
	Attempt int // how often it has been respawned

	Coordinated bool // the rendezvous is a coordinator, which has started no worker and may be replaced
}

// Env returns the variables that a launcher gives a worker, as name=value. It
// gives them in a Fixed job too, which may run inside a worker of another.
func (m Membership) Env() []string {
	return []string{MembershipVar + "=" + m.Mode.String(), RespawnCountVar + "=" + strconv.Itoa(m.Attempt)}
}

// ReadMembership returns what Kolo's launcher has said. Under any other, the mode is Fixed.
func ReadMembership() (m Membership, err error) {
	if hosted() {
		err = errors.Join(read(MembershipVar, &m.Mode, parseMode), read(RespawnCountVar, &m.Attempt, parseCount))
	} else if Coordinator() != "" { // kolo run may have brought this worker
		err = read(RespawnCountVar, &m.Attempt, parseCount)
	}
	return m, err
}

func parseMode(text string) (Mode, error) {
	if i := slices.Index(modeNames, text); i >= 0 {
		return Mode(i), nil
	}
	return Fixed, errors.New("want fixed, respawn or elastic")
}
