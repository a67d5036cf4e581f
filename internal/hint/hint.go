// Package hint holds what a launcher tells beyond rank and size. It grows with
// each launcher, so it stays out of the public API.
package hint

// Set is what ranks work out their meeting place from. Each field may be unknown.
type Set struct {
	OneHost            bool   // whether all ranks run on this host
	Key                string // tells the job from others that run at the same time; not secret
	Master, MasterPort string // rank 0's host, and a port that is free there
	SlurmNode          string // Slurm's name for rank 0's host
	Store              string // the host:port of horovodrun's key-value store
	PMI                int    // the descriptor of the launcher's PMI socket
	Generation         uint64 // of the round that dealt the rank, if the membership can change
}
