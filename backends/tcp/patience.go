package tcp

import (
	"time"

	"github.com/kolo-go/kolo/internal/cores"
	"github.com/kolo-go/kolo/internal/link"
)

// patienceFor decides how a rank waits. It spins, and heeds stayAwake, only with a core of
// its own, and otherwise offers its core at once to the rank that it may be waiting for.
func patienceFor(cards []card, rank int, stayAwake time.Duration) link.Patience {
	claims, inProcess := make([]cores.Claim, len(cards)), 0
	for i, c := range cards {
		claims[i] = c.Cores
		if c.Process == process {
			inProcess++
		}
	}
	const yield = 500 * time.Microsecond
	switch {
	case inProcess > 1:
		return link.Patience{Yield: 50 * time.Microsecond, Goroutines: true}
	case cores.Oversubscribed(claims[rank], claims):
		return link.Patience{Yield: yield}
	}
	return link.Patience{Spin: 20 * time.Microsecond, Yield: max(yield, stayAwake)}
}
