// Package kubernetes_test applies the manifests to a real control plane.
package kubernetes_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/testutil/kubetest"
)

// find returns the first group of a pattern's first match in a file.
func find(t *testing.T, file, pattern string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	match := regexp.MustCompile("(?m)" + pattern).FindSubmatch(text)
	require.NotNil(t, match, "%s has no %s", file, pattern)
	return string(match[1])
}

// build runs the Dockerfile's build command, and returns the directory of the programs.
func build(t *testing.T) string {
	bin := t.TempDir()
	require.NoError(t, os.Chmod(bin, 0o755))
	cmd := exec.CommandContext(t.Context(), "sh", "-c", find(t, "Dockerfile", `^RUN (.*)$`))
	cmd.Dir, cmd.Env = "../..", append(os.Environ(), "GOBIN="+bin)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return bin
}

// apply makes the Secret as the manual does, and applies a manifest, in a namespace of its own.
func apply(t *testing.T, c *kubetest.Cluster, namespace, manifest string) *kubetest.Namespace {
	t.Parallel()
	ns := c.Namespace(t, namespace)
	ns.Shell(find(t, "../../docs/how-to/kubernetes.md", `^(.*kubectl create secret .*)$`))
	ns.Shell("kubectl apply --warnings-as-errors -f " + manifest)
	return ns
}

// finish waits until a Job is complete, and returns the numbers of its pods that succeeded and that count as failed.
func finish(ns *kubetest.Namespace, job string) string {
	return ns.Shell(`kubectl wait --for=condition=Complete --timeout=3m job/` + job + ` -o=jsonpath='{.status.succeeded} succeeded, {.status.failed} failed'`)
}

func TestKubernetes(t *testing.T) {
	if !kubetest.Enter(t) {
		return
	}
	bin := build(t)
	c := kubetest.New(t, map[string]string{find(t, "Dockerfile", ` -t (\S+)`): bin})

	t.Run("a fixed job starts again when a pod is deleted", func(t *testing.T) {
		ns := apply(t, c, "fixed", "fixed.yaml")
		first := ns.Await("epoch +1 of")
		ns.Signal(first, syscall.SIGSTOP) // the job cannot finish meanwhile, and SIGTERM will not do
		ns.Shell("kubectl delete pod --grace-period=1 " + first)
		assert.Equal(t, first, ns.Await(`\(exited with 137\)`))
		second := ns.Await("accuracy: ")
		assert.NotEqual(t, first, second)
		assert.Equal(t, "4 succeeded, 1 failed", finish(ns, "digits"))

		want, err := exec.CommandContext(t.Context(), bin+"/digits", "-np=4", find(t, "fixed.yaml", `(-epochs=\d+)`)).Output()
		require.NoError(t, err)
		assert.Equal(t, string(want), printed(ns, second))
	})
}

// printed returns what a pod's program has printed.
func printed(ns *kubetest.Namespace, pod string) (text string) {
	for line := range strings.Lines(ns.Output()) {
		if rest, found := strings.CutPrefix(line, pod+": "); found && !strings.HasPrefix(rest, "(") {
			text += rest
		}
	}
	return text
}
