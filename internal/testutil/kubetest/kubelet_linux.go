package kubetest

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// pod is one that the node has been given.
type pod struct {
	podObject
	container container
	cluster   *Cluster
	addr      string
	deleted   context.Context
	delete    context.CancelFunc
	grace     atomic.Int64 // the seconds from SIGTERM to SIGKILL
	process   atomic.Pointer[os.Process]
	sandbox   int // the process that holds its network and its hostname
	restarts  int
}

func (c *Cluster) onPod(object podObject, gone bool) {
	if object.Spec.NodeName == "" {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p, known := c.pods[object.Metadata.UID]
	if !known {
		p = &pod{podObject: object, container: object.Spec.Containers[0], cluster: c, addr: fmt.Sprint(subnet, len(c.pods)+2)}
		p.deleted, p.delete = context.WithCancel(c.t.Context())
		p.grace.Store(int64(p.Spec.TerminationGracePeriodSeconds))
		c.pods[object.Metadata.UID] = p
		c.background(func() error {
			if err := p.live(); err != nil {
				return fmt.Errorf("pod %s: %w", p.Metadata.Name, err)
			}
			return nil
		})
	}
	if grace := object.Metadata.DeletionGracePeriodSeconds; grace != nil {
		p.grace.Store(int64(*grace))
	}
	if gone || object.Metadata.DeletionGracePeriodSeconds != nil {
		p.delete()
	}
}

// live runs the pod to its end, and removes it once it has been deleted.
func (p *pod) live() error {
	if err := p.check(); err != nil {
		return err
	}
	code, err := p.runInSandbox()
	if err != nil {
		return err
	}
	// A pod's phase goes by the exit code even if it was deleted.
	phase := "Failed"
	if code == 0 {
		phase = "Succeeded"
	}
	state := fmt.Sprintf(`{"terminated": {"exitCode": %d, "finishedAt": %q}}`, code, time.Now().Format(time.RFC3339))
	if err := p.report(phase, state, false); err != nil {
		return err
	}
	<-p.deleted.Done()
	_, err = p.kubectl("delete", "pod", p.Metadata.Name, "--force", "--wait=false", "--ignore-not-found")
	return err
}

// runInSandbox gives the pod a network, runs its container as often as restartPolicy says, and returns the last exit code.
func (p *pod) runInSandbox() (int, error) {
	holder := exec.Command("sleep", "infinity")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC}
	if err := holder.Start(); err != nil {
		return 0, err
	}
	defer func() {
		_ = holder.Process.Kill()
		_ = holder.Wait()
	}()
	p.sandbox = holder.Process.Pid
	if err := shell(`ip link add name pod$1 type veth peer name eth0 netns $1; ip link set pod$1 master pods up
		nsenter --target $1 --net --uts sh -ec "hostname $2; ip link set lo up; ip addr add $3/24 dev eth0; ip link set eth0 up"`,
		strconv.Itoa(p.sandbox), p.hostname(), p.addr); err != nil {
		return 0, err
	}
	for backoff := time.Duration(0); ; backoff = min(max(2*backoff, 10*time.Second), 5*time.Minute) {
		code, err := p.runContainer()
		if err != nil || p.deleted.Err() != nil || p.Spec.RestartPolicy == "Never" || p.Spec.RestartPolicy == "OnFailure" && code == 0 {
			return code, err
		}
		err = p.report("Running", `{"waiting": {"reason": "CrashLoopBackOff"}}`, false)
		if err != nil || !pause(p.deleted, backoff) {
			return code, err
		}
		p.restarts++
	}
}

func (p *pod) hostname() string { return cmp.Or(p.Spec.Hostname, p.Metadata.Name) }

// mounts gives a container its own files, and then becomes its command.
const mounts = `mount --make-rprivate /
mount -t proc proc /proc
mount --bind "$1" /usr/local/bin
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/resolv.conf" /etc/resolv.conf
mount -t tmpfs -o size=64m shm /dev/shm
mount -t tmpfs tmp /tmp
shift 2
exec "$@"`

// command prepares the container's first process.
func (p *pod) command() (*exec.Cmd, error) {
	vars, err := p.environment()
	if err != nil {
		return nil, err
	}
	image, found := p.cluster.images[p.container.Image]
	if !found {
		return nil, fmt.Errorf("there is no image %s", p.container.Image)
	}
	names, domain := p.hostname(), p.Metadata.Namespace+".svc.cluster.local"
	if p.Spec.Subdomain != "" {
		names = names + "." + p.Spec.Subdomain + "." + domain + " " + names
	}
	etc := filepath.Join(p.cluster.dir, p.Metadata.UID)
	if err := shell(`umask 022; mkdir -p "$1"; echo "$2" >"$1/hosts"; echo "$3" >"$1/resolv.conf"`, etc, "127.0.0.1 localhost\n"+p.addr+" "+names,
		"search "+domain+" svc.cluster.local cluster.local\nnameserver "+nodeAddr+"\noptions ndots:5"); err != nil {
		return nil, err
	}
	user := p.Spec.SecurityContext
	cmd := exec.CommandContext(p.cluster.t.Context(), "nsenter", "--target", strconv.Itoa(p.sandbox), "--net", "--uts", "--ipc", "sh", "-ec", mounts, "sh", image, etc,
		"setpriv", "--clear-groups", fmt.Sprint("--reuid=", user.RunAsUser), fmt.Sprint("--regid=", user.RunAsGroup))
	for _, word := range slices.Concat(p.container.Command, p.container.Args) {
		cmd.Args = append(cmd.Args, expand(word, vars))
	}
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/", "HOSTNAME=" + p.hostname()}
	for name, value := range vars {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS}
	return cmd, nil
}

// runContainer runs the container once, and returns its exit code.
func (p *pod) runContainer() (int, error) {
	cmd, err := p.command()
	if err != nil {
		return 0, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	p.process.Store(cmd.Process)
	p.print("(started)")
	running, exited := context.WithCancel(context.Background())
	go func() {
		defer exited()
		for lines := bufio.NewScanner(out); lines.Scan(); {
			p.print(lines.Text())
		}
		_ = cmd.Wait() // the status is read below
	}()
	err = p.supervise(running)
	_ = cmd.Process.Signal(syscall.SIGTERM) // it may have exited
	pause(running, time.Duration(p.grace.Load())*time.Second)
	_ = cmd.Process.Kill()
	<-running.Done()
	code := cmd.ProcessState.ExitCode()
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		code = 128 + int(status.Signal())
	}
	p.print(fmt.Sprintf("(exited with %d)", code))
	return code, err
}

// supervise reports the container's readiness until it exits, fails its liveness probe or is deleted.
func (p *pod) supervise(running context.Context) error {
	ctx, stop := context.WithCancel(running)
	defer stop()
	readiness, liveness := p.probe(ctx, p.container.ReadinessProbe, false), p.probe(ctx, p.container.LivenessProbe, true)
	for ready := p.container.ReadinessProbe == nil; ; {
		if err := p.report("Running", `{"running": {}}`, ready); err != nil {
			return err
		}
		select {
		case ready = <-readiness:
			continue
		case <-liveness:
			p.print("(failed its liveness probe)")
		case <-p.deleted.Done():
		case <-running.Done():
		}
		return nil
	}
}

// probe sends each change of a probe's verdict, which starts as good or not.
func (p *pod) probe(ctx context.Context, spec *probe, good bool) <-chan bool {
	if spec == nil {
		return nil
	}
	changes := make(chan bool)
	p.cluster.tasks.Go(func() {
		dialer, failures := net.Dialer{Timeout: time.Duration(spec.TimeoutSeconds) * time.Second}, 0
		for wait := spec.InitialDelaySeconds; pause(ctx, time.Duration(wait)*time.Second); wait = spec.PeriodSeconds {
			failures++
			if conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(p.addr, strconv.Itoa(spec.TCPSocket.Port))); err == nil {
				failures = 0
				_ = conn.Close()
			}
			if good && failures >= spec.FailureThreshold || !good && failures == 0 {
				good = !good
				select {
				case changes <- good:
				case <-ctx.Done():
				}
			}
		}
	})
	return changes
}

// report writes the pod's status. state is the container's, in JSON.
func (p *pod) report(phase, state string, ready bool) error {
	condition := "False"
	if ready {
		condition = "True"
	}
	_, err := p.kubectl("patch", "pod", p.Metadata.Name, "--subresource=status", "--patch", fmt.Sprintf(`{"status": {
		"phase": %q, "podIP": %q, "podIPs": [{"ip": %[2]q}], "conditions": [{"type": "Ready", "status": %q}],
		"containerStatuses": [{"name": %q, "image": %q, "ready": %t, "restartCount": %d, "state": %s}]}}`,
		phase, p.addr, condition, p.container.Name, p.container.Image, ready, p.restarts, state))
	if err != nil && strings.Contains(err.Error(), "(NotFound)") { // it was deleted by force
		return nil
	}
	return err
}

func (p *pod) kubectl(args ...string) (string, error) {
	return output(p.cluster.kubectl(append(args, "--namespace", p.Metadata.Namespace)...))
}

func (p *pod) print(line string) {
	p.cluster.mu.Lock()
	defer p.cluster.mu.Unlock()
	p.cluster.output[p.Metadata.Namespace] += p.Metadata.Name + ": " + line + "\n"
}
