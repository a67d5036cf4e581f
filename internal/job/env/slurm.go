package env

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const maxNodes = 1_000_000

var errTooManyNodes = errors.New("it expands to more than a million nodes")

// slurmStep tells one step from all others.
var slurmStep = []string{"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"}

// describeSrun makes the ranks meet on the first node of their step.
func describeSrun(job *Launch) error {
	var nodes nodeList
	var busiest int
	err := errors.Join(read("SLURM_STEP_NODELIST", &nodes, parseNodeList), read("SLURM_STEP_TASKS_PER_NODE", &busiest, parseTasks))
	job.Hints.Key, job.Host = key(slurmStep...), value("SLURMD_NODENAME")
	job.Hints.OneHost = busiest == job.Size || busiest == 0 && nodes.count == 1
	job.Hints.SlurmNode = nodes.first
	dropLoopbackMaster(&job.Hints)
	job.Hints.FirstOnSlurmNode = job.Rank == 0
	if local := number("SLURM_LOCALID"); local >= 0 && job.Host != "" { // srun -m arbitrary may put rank 0 anywhere
		job.Hints.FirstOnSlurmNode = local == 0 && job.Host == nodes.first
	}
	return err
}

// nodeList is what matters of a list of nodes.
type nodeList struct {
	first string
	count int
}

// parseNodeList reads a list such as r[1-2]n[08-09,11],gpu7 without expanding it.
func parseNodeList(text string) (list nodeList, err error) {
	const ranges = `\[[^][]*]`
	brackets, names := regexp.MustCompile(ranges), regexp.MustCompile(`([^][,]|`+ranges+`)+`).FindAllString(text, -1)
	if names == nil || strings.Join(names, ",") != text {
		return list, errors.New("want names with commas between and brackets in pairs, such as n[08-09,11],gpu7")
	}
	for _, name := range names {
		count := 1
		first := brackets.ReplaceAllStringFunc(name, func(text string) string {
			low, n, bad := parseRanges(strings.Trim(text, "[]"))
			count, err = min(count*n, maxNodes+1), cmp.Or(err, bad)
			return low
		})
		list = nodeList{cmp.Or(list.first, first), list.count + count}
	}
	if list.count > maxNodes {
		return list, errTooManyNodes
	}
	return list, err
}

// parseRanges returns the first of the numbers in 08-09,11 as it is written, and their count, up to just over maxNodes.
func parseRanges(text string) (first string, count int, _ error) {
	for span := range strings.SplitSeq(text, ",") {
		from, to, ok := parseSpan(span)
		if !ok {
			return "", 0, fmt.Errorf("%q is not a number or a rising range", span)
		}
		count = min(count+int(min(to-from, maxNodes))+1, maxNodes+1)
	}
	return text[:strings.IndexAny(text+",", "-,")], count, nil
}

// parseTasks returns the most tasks on one node, from counts such as 2(x2),1.
func parseTasks(text string) (most int, _ error) {
	nodes := 0
	for run := range strings.SplitSeq(text, ",") {
		tasks, times, repeats := strings.Cut(run, "(x")
		times, closed := strings.CutSuffix(times, ")")
		if !repeats {
			times = "1"
		}
		n, err1 := parseCount(tasks)
		k, err2 := parseCount(times)
		if err1 != nil || err2 != nil || k == 0 || closed != repeats {
			return 0, errors.New("want counts of tasks, such as 2(x2),1")
		}
		nodes, most = nodes+min(k, maxNodes+1), max(most, n)
		if nodes > maxNodes {
			return 0, errTooManyNodes
		}
	}
	return most, nil
}
