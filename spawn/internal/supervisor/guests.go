package supervisor

// guests is the policy for workers of a coordinator's job. The launcher sees only how their processes end,
// so it leaves it to the coordinator to end the job, and reports a failure when its last worker has ended.
type guests struct {
	fixed
	used      int  // respawns
	succeeded bool // one has, so the job is over or leaves this host, and a replacement could wait for it in vain
}

func (p *guests) rankEnded(r *rank, asked bool) bool {
	if r.Err == nil || asked {
		p.succeeded = p.succeeded || r.Err == nil
		return false
	}
	var why string
	switch {
	case r.Status == NoStatus && p.final:
		why = "it cannot start"
	case p.succeeded:
		why = "another has ended with status 0"
	case p.used == p.MaxRespawns:
		why = "the limit is " + Count(p.MaxRespawns, "respawn")
	default:
		p.used++
		p.respawn(r, p.used)
		return true
	}
	p.killRank(r) // its children
	p.failed = append(p.failed, r)
	if len(p.queue) > 0 || p.anyRank((*rank).pending) {
		p.say("%s; the others go on, and it is not respawned, as %s", firstLine(p.blame(r)), why)
	}
	return true
}
