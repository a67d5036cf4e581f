package env

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kolo-go/kolo/internal/job/netaddr"
)

// A manifest fills these from JobSet's annotations, to make one world of all its Jobs.
const jobIndexVar, jobCountVar = "JOBSET_JOB_INDEX", "JOBSET_JOB_COUNT"

// podPort is where pods meet by default. It is free, as each pod has a network of its own.
const podPort = "29500"

// describeIndexedJob makes the ranks meet at the pod with index 0.
func describeIndexedJob(job *Launch) error {
	h, name := &job.Hints, podName()
	label, domain, _ := strings.Cut(name, ".")
	first, indexed := strings.CutSuffix(label, "-"+strconv.Itoa(job.Rank)) // the name of the Job that has rank 0
	if indexed {
		h.Key = first + "." + domain // which keeps out the pods of a JobSet's other Jobs, whose indexes are the same
		dropLoopbackMaster(h)
	}
	h.MasterPort = cmp.Or(h.MasterPort, podPort)
	h.Advice = "the pods of an Indexed Job find each other if their subdomain names a headless Service with publishNotReadyAddresses, " +
		"and parallelism equals completions; a world of several Jobs of a JobSet needs " + jobIndexVar + " and " + jobCountVar
	if value(jobIndexVar)+value(jobCountVar) != "" {
		index, err := rankInJobSet(job)
		if err != nil {
			return err
		}
		// Only in the first replicated job is a Job's number in its name that in the whole JobSet.
		replicated, isFirst := strings.CutSuffix(first, "-"+strconv.Itoa(index))
		if indexed && !isFirst {
			h.Advice = "the pods of a JobSet's later replicated jobs need MASTER_ADDR, which is the name of the first pod of its first Job"
		}
		h.Key, first, indexed = "", replicated+"-0", indexed && isFirst
	}
	if indexed {
		h.Master = cmp.Or(h.Master, first+"-0."+domain)
	}
	return nil
}

// rankInJobSet turns a rank within one Job into that among all the Jobs, and returns the Job's index.
func rankInJobSet(job *Launch) (index int, _ error) {
	index, jobs := -1, 0
	if err := errors.Join(read(jobIndexVar, &index, parseCount), read(jobCountVar, &jobs, parseCount)); err != nil {
		return 0, err
	}
	if index < 0 || index >= jobs {
		return 0, fmt.Errorf("%s=%s is not below %s=%s: take them from the annotations jobset.sigs.k8s.io/job-global-index and global-replicas",
			jobIndexVar, value(jobIndexVar), jobCountVar, value(jobCountVar))
	}
	each := job.Size / jobs
	if job.Size%jobs != 0 || job.Rank >= each {
		return 0, fmt.Errorf("JOB_COMPLETION_INDEX=%d does not fit %d pods in %s=%d Jobs: give all the Jobs the same completions, "+
			"and set WORLD_SIZE to their sum", job.Rank, job.Size, jobCountVar, jobs)
	}
	job.Rank += index * each
	return index, nil
}

// podName returns this pod's name in the cluster's DNS, or "" if it has none. The kubelet writes
// it to /etc/hosts, as HOSTNAME.SUBDOMAIN.NAMESPACE.svc.DOMAIN, for a pod that has a subdomain.
func podName() string {
	host, _ := os.Hostname() // an error leaves it empty
	host, _, _ = strings.Cut(host, ".")
	hosts, _ := os.ReadFile("/etc/hosts") // the same
	for name := range strings.FieldsSeq(string(hosts)) {
		if labels := strings.Split(name, "."); len(labels) > 4 && labels[0] == host && labels[3] == "svc" {
			return name
		}
	}
	return ""
}

// nameKubeflowsMaster replaces the localhost that Kubeflow gives rank 0 alone, so that other pods can reach it.
// A job that a script starts within that pod stays on loopback, as its variables are not the container's.
func nameKubeflowsMaster(job *Launch) {
	h := &job.Hints
	if job.Rank != 0 || h.OneHost || !netaddr.IsLoopback(h.Master) || value("KUBERNETES_SERVICE_HOST") == "" {
		return
	}
	host, _ := os.Hostname() // an error leaves it empty
	isMaster := strings.HasSuffix(host, "-master-0") || countMost(value("PET_NNODES")) > 1
	if isMaster && isContainers(job.SizeVariable, "MASTER_ADDR", "MASTER_PORT") {
		h.Master = host
	}
}

// isContainers reports whether variables are as the container's first process got them.
func isContainers(names ...string) bool {
	text, _ := os.ReadFile("/proc/1/environ") // without it, none is known to be
	given := strings.Split(string(text), "\x00")
	return !slices.ContainsFunc(names, func(name string) bool { return Getenv(name) != "" && !slices.Contains(given, name+"="+Getenv(name)) })
}
