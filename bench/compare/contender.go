package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kolo-go/kolo/internal/bench"
)

// A contender is a program that prints what `kolo bench --json` does.
type contender struct {
	name    string
	peer    bool   // whether it is what Kolo's times are divided by
	limit   bool   // whether it is the least that the machine takes for the work
	on      string // the peer whose library it runs on, and the only one that it is compared with
	missing error  // why it cannot run

	env, argv  []string
	takesSizes bool           // whether the sizes follow argv, so that a run can leave some out
	computed   []bench.Result // stands in for a program
}

var errLingers = errors.New("it did not exit after its last result")

// run also reports whether c is a peer that measured everything, and then had to be stopped.
func (c contender) run(ctx context.Context, j job) (results []bench.Result, stopped bool, err error) {
	if c.computed != nil {
		return c.computed, false, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, j.timeout, fmt.Errorf("no end after %v (see -timeout)", j.timeout))
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// A peer that has printed all its results is stopped if it does not exit.
	watch := func(printed string) {
		if c.peer && !j.timesStart() && len(resultLine.FindAllString(printed, -1)) == j.results() {
			time.AfterFunc(j.linger, func() { stop(errLingers) })
		}
	}
	if c.takesSizes {
		c.argv = slices.Concat(c.argv, j.sizeArgs())
	}
	began := time.Now()
	printed, err := execute(ctx, watch, c.env, c.argv)
	took := time.Since(began)
	if errors.Is(err, errLingers) {
		stopped, err = true, nil
	}
	for _, line := range resultLine.FindAllString(printed, -1) {
		var r bench.Result
		if bad := json.Unmarshal([]byte(line), &r); bad != nil {
			err = errors.Join(err, fmt.Errorf("reading %q: %w", line, bad))
		}
		if j.timesStart() {
			r.Micros = float64(took.Microseconds())
		}
		results = append(results, r)
	}
	return results, stopped, err
}

// resultLine tells results from the warnings that some libraries print on standard output.
var resultLine = regexp.MustCompile(`(?m)^\{.*\n`)

// watchedBuffer calls watch with all its text after each write.
type watchedBuffer struct {
	text  strings.Builder
	watch func(string)
}

func (w *watchedBuffer) Write(p []byte) (int, error) {
	defer func() { w.watch(w.text.String()) }()
	return w.text.Write(p)
}

// execute runs a command with more variables, and returns its standard output. Its error holds all that the command printed.
func execute(ctx context.Context, watch func(printed string), env, argv []string) (string, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // lets a launcher stop its ranks
	cmd.WaitDelay = 10 * time.Second
	stdout, stderr := &watchedBuffer{watch: watch}, new(strings.Builder)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	err := cmd.Run()
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, &stdout.text, stderr)
	}
	return stdout.text.String(), err
}

// output returns what a command printed.
func output(ctx context.Context, env []string, argv ...string) (string, error) {
	printed, err := execute(ctx, func(string) {}, env, argv)
	return strings.TrimSpace(printed), err
}
