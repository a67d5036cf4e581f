package env

import (
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"unicode"

	"github.com/kolo-go/kolo/internal/job/netaddr"
)

// This file has what is particular to single launchers, mostly the functions that their rows name as describe or count.

// describeHorovodrun makes the ranks meet through horovodrun's key-value store.
func describeHorovodrun(job *Launch) error {
	addr := net.JoinHostPort(value("HOROVOD_GLOO_RENDEZVOUS_ADDR"), value("HOROVOD_GLOO_RENDEZVOUS_PORT"))
	if _, _, err := netaddr.SplitPort(addr); err != nil {
		return fmt.Errorf("HOROVOD_GLOO_RENDEZVOUS_ADDR and HOROVOD_GLOO_RENDEZVOUS_PORT: %w", err)
	}
	job.Hints.Store, job.Hints.Key, job.Host = addr, key("HOROVOD_GLOO_RENDEZVOUS_PORT"), value("HOROVOD_HOSTNAME")
	job.Hints.Master, job.Hints.MasterPort = "", ""
	return nil
}

// describeTorchrun keeps the ranks off MASTER_PORT if torchrun itself listens there.
func describeTorchrun(job *Launch) error {
	// The key leaves out the count of restarts: it may differ between hosts, and earlier ranks are dead anyway.
	job.Hints.Key = key("TORCHELASTIC_RUN_ID", "MASTER_PORT")
	if strings.EqualFold(value("TORCHELASTIC_USE_AGENT_STORE"), "true") {
		job.Hints.MasterPort = ""
	}
	return nil
}

// refuseSlices keeps each slice from forming a world of its own: Cloud TPU numbers hosts only within one.
func refuseSlices(job *Launch) error {
	return errNoWorld(fmt.Sprint("MEGASCALE_NUM_SLICES=", job.Size), "set RANK and WORLD_SIZE, and give a place to meet ("+RendezvousVar+")")
}

// dropLoopbackMaster ignores a MASTER_ADDR such as localhost, which scripts set as a default, in a
// job of several hosts. There it would lead each host to itself.
func dropLoopbackMaster(h *Hints) {
	if !h.OneHost && netaddr.IsLoopback(h.Master) {
		h.Master = ""
	}
}

// adviseByHand returns what may keep ranks from meeting when RANK and WORLD_SIZE were set by hand, or by a PyTorchJob.
func adviseByHand(job *Launch) string {
	switch each := number("PET_NPROC_PER_NODE"); {
	case each > 1 && job.Size == each*number("PET_NNODES"):
		return fmt.Sprintf("with PET_NPROC_PER_NODE=%d, each pod must start that many ranks: put kolo run before its command", each)
	case job.Hints.OneHost || job.Hints.Master == "" || job.Rendezvous != "":
		return ""
	}
	return "if rank 0 alone has MASTER_ADDR=localhost, no other host can reach it: also give it KOLO_RENDEZVOUS_BIND=:" + job.Hints.MasterPort
}

// describePMI serves MPICH's launcher and srun --mpi=pmi2, which set the same variables.
func describePMI(job *Launch) error {
	if err := read("PMI_FD", &job.Hints.PMI, parseCount); err != nil {
		return err
	}
	if value("MPI_LOCALNRANKS") == "" && number("SLURM_STEP_NUM_TASKS") == job.Size && number("SLURM_PROCID") == job.Rank {
		job.Launcher, job.MPI = "srun", false // a site may make pmi2 its default, which must not choose the backend
		return describeSrun(job)
	}
	return nil
}

// countMost reads torchrun's number of nodes, which may be a range such as 1:4.
func countMost(text string) int {
	n, _ := parseCount(text[strings.LastIndexByte(text, ':')+1:]) // a malformed size counts as 0
	return n
}

// countUpTo returns how many processes there are at least if one has this index.
func countUpTo(text string) int {
	n, _ := parseCount(text) // as in countMost
	return n + 1
}

// countByMaster reads whether this is the first host. If it is not, there are at least two.
func countByMaster(isMaster string) int {
	if strings.EqualFold(isMaster, "false") {
		return 2
	}
	return 1
}

// names splits a list of hosts, which may have commas, spaces or the form of a JSON array.
func names(list string) []string {
	return strings.FieldsFunc(list, func(c rune) bool { return strings.ContainsRune(`,[]"`, c) || unicode.IsSpace(c) })
}

func countNames(list string) int { return len(names(list)) }

// countCluster counts the tasks of a TensorFlow cluster, in all its roles.
func countCluster(text string) (n int) {
	var spec struct{ Cluster map[string][]string }
	_ = json.Unmarshal([]byte(text), &spec) // as in countMost
	for _, tasks := range spec.Cluster {
		n += len(tasks)
	}
	return n
}

// IsOpenMPI reads what an mpirun prints for --version. It reports whether that launcher is of Open MPI's
// family, and whether it is known at all: the other family is MPICH's, whose launcher is called Hydra.
func IsOpenMPI(version string) (openMPI, known bool) {
	says := func(word string) bool { return strings.Contains(version, word) }
	openMPI = says("Open MPI") || says("OpenRTE") || says("Spectrum MPI")
	return openMPI, openMPI || says("HYDRA") || says("Intel(R) MPI")
}
