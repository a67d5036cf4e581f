package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// mostOutput keeps a script that prints without end from filling the memory.
const mostOutput = 4 << 20

// shellOutput runs a line for sh. Nothing of its process group outlives the call, or this process.
func shellOutput(ctx context.Context, line string) (io.Reader, error) {
	// The group's leader kills it when its input ends, which takes no act of this process.
	leader := exec.CommandContext(context.WithoutCancel(ctx), "/bin/sh", "-c", "read _; kill -9 0")
	leader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := leader.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := leader.Start(); err != nil {
		return nil, err
	}
	killGroup := func() error { return syscall.Kill(-leader.Process.Pid, syscall.SIGKILL) }
	defer func() { _, _, _ = killGroup(), lifeline.Close(), leader.Wait() }()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stdout, stderr := &capped{full: cancel}, &capped{full: cancel}
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", line)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay, cmd.Cancel = stdout, stderr, time.Second, killGroup
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: leader.Process.Pid}
	switch err = cmd.Run(); {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return &stdout.text, nil
	}
	if said := strings.Join(strings.Fields(stderr.text.String()), " "); said != "" {
		err = fmt.Errorf("%w: %.500s", err, said)
	}
	return nil, err
}

// capped is a buffer that calls full instead of growing past mostOutput.
type capped struct {
	text bytes.Buffer
	full func(error)
}

func (c *capped) Write(p []byte) (int, error) {
	if c.text.Len()+len(p) > mostOutput {
		c.full(fmt.Errorf("it printed more than %d MiB", mostOutput>>20))
		return len(p), nil
	}
	return c.text.Write(p)
}
