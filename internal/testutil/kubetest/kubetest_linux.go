// Package kubetest gives a test a real Kubernetes control plane, with a stand-in for the
// kubelet, the container runtime and the cluster's DNS of its one node.
//
//	func TestJob(t *testing.T) {
//		if !kubetest.Enter(t) {
//			return
//		}
//		ns := kubetest.New(t, images).Namespace(t, "one")
//		ns.Shell("kubectl apply -f job.yaml")
//	}
//
// All of it runs in Linux namespaces that have no way out, and ends with the test's process.
package kubetest

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kolo-go/kolo/internal/testutil/clustertest"
	"github.com/kolo-go/kolo/internal/testutil/slurmtest"
)

const (
	subnet   = "10.244.0." // of the pods
	nodeAddr = subnet + "1"
	patience = 2 * time.Minute
)

const kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
"clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": "apiserver.crt"}}],
"users": [{"name": "test", "user": {"token": %q}}]}`

const node = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}, "status": {
"capacity": {"cpu": "64", "memory": "256Gi", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]}}`

// Enter is [clustertest.Enter] for a test that needs Kubernetes' programs too.
func Enter(t *testing.T) bool {
	t.Helper()
	slurmtest.NeedNamespaces(t)
	slurmtest.Need(t, "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "setpriv")
	return clustertest.Enter(t)
}

// Cluster is a control plane and its node.
type Cluster struct {
	t      *testing.T
	dir    string
	images map[string]string
	tasks  sync.WaitGroup // they end with t's context

	mu     sync.Mutex
	pods   map[string]*pod          // by UID
	slices map[string]endpointSlice // by UID
	output map[string]string        // by namespace
}

// New starts a cluster. Call it once, after [Enter]. images maps each image's name to
// a directory, which its containers see as /usr/local/bin among the machine's other files.
func New(t *testing.T, images map[string]string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, dir: t.TempDir(), images: images, pods: map[string]*pod{}, slices: map[string]endpointSlice{}, output: map[string]string{}}
	t.Cleanup(c.tasks.Wait)
	// A bridge without an address of its own borrows a pod's, and the others cannot reach it for a time when that pod ends.
	require.NoError(t, shell(`ip link set lo up; ip link add name pods address 02:00:00:00:00:01 type bridge
		ip addr add $1/24 dev pods; ip link set pods up`, nodeAddr))
	c.startControlPlane()
	create := c.kubectl("create", "-f", "-")
	create.Stdin = strings.NewReader(node)
	_, err := output(create)
	require.NoError(t, err)
	c.serveNames()
	watch(c, "endpointslices", c.onEndpoints)
	watch(c, "pods", c.onPod)
	return c
}

func (c *Cluster) startControlPlane() {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(c.t, err)
	token := rand.Text()
	for name, text := range map[string][]byte{
		"kubeconfig":   fmt.Appendf(nil, kubeconfig, token),
		"tokens":       []byte(token + ",test,test,system:masters\n"),
		"accounts.key": pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
	} {
		require.NoError(c.t, os.WriteFile(filepath.Join(c.dir, name), text, 0o600))
	}
	c.daemon("etcd --data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379")
	// No controller watches the node's health, so none would take away the taint that a new node gets.
	c.daemon(`kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=` + nodeAddr + `
		--cert-dir=. --token-auth-file=tokens --service-cluster-ip-range=10.96.0.0/24 --disable-admission-plugins=TaintNodesByCondition
		--service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key`)
	await(c.t, "the API server", 500*time.Millisecond, func() bool { return c.kubectl("get", "--raw=/readyz").Run() == nil })
	const client = " --kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
	c.daemon("kube-controller-manager --controllers=job,endpointslice,serviceaccount" + client)
	c.daemon("kube-scheduler" + client)
}

// daemon runs a command until the test ends, and fails the test if it stops sooner.
func (c *Cluster) daemon(line string) {
	argv := strings.Fields(line)
	cmd := exec.CommandContext(c.t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = c.dir, []string{}
	c.background(func() error {
		out, err := cmd.CombinedOutput()
		return fmt.Errorf("%s stopped: %w\n%s", argv[0], err, out)
	})
}

// background runs a task, whose error fails the test unless that has ended.
func (c *Cluster) background(task func() error) {
	c.tasks.Go(func() {
		if err := task(); err != nil && c.t.Context().Err() == nil {
			c.t.Error(err)
		}
	})
}

// env leads kubectl to this cluster, and keeps it from the user's own.
func (c *Cluster) env() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.dir, "KUBECONFIG=" + filepath.Join(c.dir, "kubeconfig")}
}

func (c *Cluster) kubectl(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.t.Context(), "kubectl", args...)
	cmd.Env = c.env()
	return cmd
}

// watch calls handle with each object of a kind, and again when it changes or is gone.
func watch[T any](c *Cluster, kind string, handle func(object T, gone bool)) {
	cmd := c.kubectl("get", kind, "--all-namespaces", "--watch", "--output-watch-events", "--output=json")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(c.t, err)
	require.NoError(c.t, cmd.Start())
	c.background(func() error {
		for events := json.NewDecoder(stdout); ; {
			var event struct {
				Type   string
				Object T
			}
			if err := events.Decode(&event); err != nil {
				_ = cmd.Process.Kill()
				_ = cmd.Wait()
				return fmt.Errorf("watching %s: %w: %s", kind, err, &stderr)
			}
			handle(event.Object, event.Type == "DELETED")
		}
	})
}

// output runs a command, and puts what it wrote to its standard error in the error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w: %s", cmd.Args, err, &stderr)
	}
	return string(out), nil
}

func shell(script string, args ...string) error {
	_, err := output(exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...))
	return err
}

func await(t *testing.T, what string, interval time.Duration, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for !done() {
		require.True(t, pause(ctx, interval), "waiting for %s", what)
	}
}

// pause waits, and reports whether it did so to the end.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
