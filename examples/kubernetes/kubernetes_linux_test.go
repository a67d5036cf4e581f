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
	const counts = `{{.status.succeeded}} succeeded, {{or .status.failed 0}} failed`
	return ns.Shell("kubectl wait --for=condition=Complete --timeout=3m -o=go-template='" + counts + "' job/" + job)
}

// start returns a cluster that has the image, and the directory of the image's programs.
func start(t *testing.T) (*kubetest.Cluster, string) {
	bin := build(t)
	return kubetest.New(t, map[string]string{find(t, "Dockerfile", ` -t (\S+)`): bin}), bin
}

const counted = `rows: every one of \d+ was counted once in each of 8 epochs`

func TestKubernetes(t *testing.T) {
	for _, file := range []string{"Dockerfile", "fixed.yaml", "elastic.yaml"} {
		require.FileExists(t, file) // go test's cache sees only what this process reads
	}
	if !kubetest.Enter(t) {
		return
	}
	c, bin := start(t)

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

	t.Run("an elastic job outlives deleted pods, grows and shrinks", func(t *testing.T) {
		ns := apply(t, c, "elastic", "elastic.yaml")
		first := ns.Await("epoch +1 of")
		// One worker is too few, so the job goes on only if both pods are replaced.
		ns.Shell("kubectl delete pod --wait=false " + first)
		assert.Equal(t, first, ns.Await(`\(exited with 143\)`))
		ns.Shell("kubectl delete pod --wait=false -l batch.kubernetes.io/job-name=coordinator")
		ns.Await(`ranks: 2, from row \d+ of epoch [2-9]`)
		ns.Shell(`kubectl patch job workers --patch '{"spec": {"parallelism": 4}}'`)
		ns.Await(`ranks: 4, from row \d+ of epoch [2-9]`)
		ns.Shell(`kubectl patch job workers --patch '{"spec": {"parallelism": 3}}'`)
		ns.Await(`ranks: 3, from row \d+ of epoch [2-9]`)
		ns.Await(counted)
		assert.Equal(t, "3 succeeded, 0 failed", finish(ns, "workers"))
		assert.Equal(t, "1 succeeded, 1 failed", finish(ns, "coordinator"))
		assert.Equal(t, 1, strings.Count(ns.Output(), "from row 0 of epoch 1;"), "it began again")
	})
}

// TestKubernetesLatePod waits for the manifest's start timeout.
func TestKubernetesLatePod(t *testing.T) {
	if os.Getenv("KOLO_TEST_FULL_SIZE") == "" {
		t.Skip("it takes over a minute, and needs KOLO_TEST_FULL_SIZE=1")
	}
	if !kubetest.Enter(t) {
		return
	}
	c, _ := start(t)
	t.Run("a pod that is pending until the end does not fail the Job", func(t *testing.T) {
		ns := apply(t, c, "late", "elastic.yaml")
		ns.Shell(`kubectl patch node node --subresource=status --patch '{"status": {"allocatable": {"cpu": "2500m"}}}'`)
		ns.Await("ranks: 2,")
		ns.Shell(`kubectl patch job workers --patch '{"spec": {"parallelism": 3}}'`)
		ns.Await(counted)
		assert.Equal(t, "2 succeeded, 1 failed", finish(ns, "workers"))
		assert.Equal(t, "1 succeeded, 0 failed", finish(ns, "coordinator"))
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
