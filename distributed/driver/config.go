package driver

import (
	"log/slog"
	"time"
)

// Config holds the settings, resolved from options, the environment and the
// defaults. A backend reads no setting by itself.
type Config struct {
	Job Job

	Check             bool          // whether calls go through the agreement check
	SharedMemory      bool          // whether ranks of one host may share memory
	StartTimeout      time.Duration // longest wait for all ranks to start
	PeerTimeout       time.Duration // silence after which a rank counts as lost
	StallWarning      time.Duration // wait in one call after which the absent ranks are logged
	CollectiveTimeout time.Duration // longest wait in one call for absent ranks; 0 is no limit

	Logger *slog.Logger
}

// Job is what the launcher told this process.
type Job struct {
	Launcher string // the launcher's name, for messages; empty if there is none
	Rank     int
	Size     int
	Host     string // ranks with the same Host are one node

	Rendezvous string // host:port where ranks meet; empty if unknown
	Hosted     bool   // whether the launcher serves the rendezvous; otherwise rank 0 does
	Secret     string // known to the job's processes alone
}
