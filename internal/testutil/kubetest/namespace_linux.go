package kubetest

import (
	"os/exec"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Namespace is one test's part of a cluster. Its methods fail that test.
type Namespace struct {
	t       *testing.T
	cluster *Cluster
	name    string
	seen    int // how much of the output Await has passed
}

// Namespace makes a namespace, whose pods' output is logged when the test ends.
func (c *Cluster) Namespace(t *testing.T, name string) *Namespace {
	t.Helper()
	n := &Namespace{t: t, cluster: c, name: name}
	n.Shell(`kubectl create namespace ` + name + `; kubectl wait --for=create --timeout=2m serviceaccount/default`)
	t.Cleanup(func() { t.Log("\n" + n.Output()) })
	return n
}

// Shell runs a script, in which kubectl acts on this namespace, and returns its output.
func (n *Namespace) Shell(script string) string {
	n.t.Helper()
	cmd := exec.CommandContext(n.t.Context(), "sh", "-ec", `kubectl() { command kubectl --namespace=`+n.name+` "$@"; }; `+script)
	cmd.Env = n.cluster.env()
	out, err := output(cmd)
	require.NoError(n.t, err)
	return out
}

// Output returns all that the pods have printed, as lines of the form "pod: text".
// The kubelet adds "pod: (started)" and "pod: (exited with N)".
func (n *Namespace) Output() string {
	n.cluster.mu.Lock()
	defer n.cluster.mu.Unlock()
	return n.cluster.output[n.name]
}

// Await waits for a line of output that matches a pattern, after the last line that it returned.
// It returns the pod that printed it.
func (n *Namespace) Await(pattern string) (pod string) {
	n.t.Helper()
	line := regexp.MustCompile(`(?m)^(\S+): .*(?:` + pattern + `).*\n`)
	await(n.t, pattern, 5*time.Millisecond, func() bool {
		rest := n.Output()[n.seen:]
		at := line.FindStringSubmatchIndex(rest)
		if at != nil {
			pod, n.seen = rest[at[2]:at[3]], n.seen+at[1]
		}
		return at != nil
	})
	return pod
}

// Signal sends a signal to the first process of a pod's container, which must be running.
func (n *Namespace) Signal(name string, signal syscall.Signal) {
	n.t.Helper()
	n.cluster.mu.Lock()
	defer n.cluster.mu.Unlock()
	for _, p := range n.cluster.pods {
		if p.Metadata.Namespace == n.name && p.Metadata.Name == name {
			require.NoError(n.t, p.process.Load().Signal(signal))
			return
		}
	}
	require.Fail(n.t, "there is no pod "+name)
}
