package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/kolo-go/kolo/cmd/kolo/internal/runflags"
	"github.com/kolo-go/kolo/distributed"
	"github.com/kolo-go/kolo/internal/gpu/cuda"
	"github.com/kolo-go/kolo/internal/job/env"
	"github.com/kolo-go/kolo/internal/job/hostlist"
	"github.com/kolo-go/kolo/internal/version"
	"github.com/kolo-go/kolo/spawn"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:               "run",
		Usage:              "run a command on several ranks, as horovodrun does",
		SkipFlagParsing:    true,
		HideHelp:           true,
		CustomHelpTemplate: runflags.Help(),
		Action:             run,
	}
}

func run(ctx context.Context, cmd *cli.Command) error {
	f, err := runflags.Parse(cmd.Args().Slice())
	switch {
	case err != nil:
		return usageError(cmd, err)
	case f.Help:
		_, err = fmt.Print(runflags.Help())
		return err
	case f.Version:
		_, err = fmt.Println(version.String())
		return err
	case f.CheckBuild:
		_, err = fmt.Print(buildReport())
		return err
	}
	n, err := countRanks(f)
	if err != nil {
		return fmt.Errorf("choosing the number of ranks: %w", err)
	}
	plan, err := planRanks(ctx, f, n)
	if err != nil {
		return usageError(cmd, err)
	}
	if f.Notice != "" {
		fmt.Fprintln(os.Stderr, "kolo:", f.Notice)
	}
	if words := slices.Concat(f.Env, f.MPIRun.Args, f.Command); !slices.Equal(words, env.HideSecret(words...)) {
		fmt.Fprintln(os.Stderr, "kolo: other users can read a KOLO_SECRET on the command line:", env.MakeSecret)
	}
	if f.DryRun {
		return printPlan(f, plan)
	}
	for _, h := range hostlist.Used(plan) {
		verbose(f, "ranks on "+h.Name, fmt.Sprint(h.Slots))
	}
	verbose(f, "variables", f.Env...)
	if !f.MPI {
		verbose(f, "remote shell", f.RemoteShell...)
		verbose(f, "command", f.Command...)
	}
	stdin, err := rankInput()
	if err != nil {
		return err
	}
	return spawn.Command(ctx, n, f.Command, append(spawnOptions(f), spawn.WithStdin(stdin))...)
}

// verbose prints a line for --verbose, unless it has no words.
func verbose(f *runflags.Flags, what string, words ...string) {
	if f.Verbose && len(words) > 0 {
		fmt.Fprintf(os.Stderr, "kolo: %s: %s\n", what, strings.Join(env.HideSecret(words...), " "))
	}
}

// countRanks resolves -np gpu. It does without package spawn/gpus, whose go-nvml
// would fill the screen with C warnings when kolo is installed.
func countRanks(f *runflags.Flags) (int, error) {
	if !f.Ranks.PerGPU {
		return f.Ranks.N, nil
	}
	s, err := env.Read(f.Env...)
	if err != nil {
		return 0, err
	}
	return cuda.Ranks(s.CUDALibrary, s.VisibleDevices)
}

// planRanks returns the slots of this launcher's ranks, for --dry-run and --verbose. It looks up no name.
func planRanks(ctx context.Context, f *runflags.Flags, n int) (_ []hostlist.Slot, err error) {
	hosts := f.Hosts
	switch {
	case f.DiscoveryScript != "" && !f.DryRun:
		return nil, nil // package spawn runs the script
	case f.DiscoveryScript != "":
		if hosts, err = discover(ctx, f); err != nil {
			return nil, err
		}
	case hosts == nil:
		hosts = []hostlist.Host{{Name: "localhost", Slots: n}}
	}
	if f.IsElastic() { // it fills every slot
		slots := 0
		for _, h := range hosts {
			slots += h.Slots
		}
		n = max(n, min(slots, cmp.Or(f.Elastic.Max, hostlist.MaxSlots)))
	}
	return hostlist.Plan(hosts, n)
}

// printPlan writes a line for each rank. With --nnodes it assumes that all launchers have as many.
func printPlan(f *runflags.Flags, plan []hostlist.Slot) error {
	out := bufio.NewWriter(os.Stdout)
	for _, s := range plan {
		if f.Nodes > 0 {
			s.CrossRank, s.CrossSize = f.NodeRank, f.Nodes
			s.Rank += s.CrossRank * s.LocalSize
		}
		fmt.Fprintln(out, s.Rank, s.Host, s.LocalRank, s.LocalSize, s.CrossRank, s.CrossSize)
	}
	return out.Flush()
}

func spawnOptions(f *runflags.Flags) []spawn.Option {
	opts := []spawn.Option{
		spawn.WithEnv(f.Env...),
		spawn.WithTags(!f.NoTag),
		spawn.WithTimestamps(f.Timestamps),
		spawn.WithOutputDir(f.OutputDir),
		spawn.WithTrace(f.Trace),
		spawn.WithBinding(!f.NoBind),
		spawn.WithCopy(f.Copy),
		spawn.WithSignals(append(spawn.DefaultSignals(), syscall.SIGTSTP, syscall.SIGCONT)...),
		spawn.WithMaxRespawns(f.MaxRespawns),
		spawn.WithMaxRestarts(f.MaxRestarts),
		spawn.WithHosts(spawnHosts(f.Hosts)...),
	}
	if runsBench(f.Command) {
		opts = append(opts, spawn.WithEnv(env.CoordinatorVar+"="))
	}
	if f.RemoteShell != nil {
		opts = append(opts, spawn.WithRemoteShell(f.RemoteShell...))
	}
	if f.Nodes > 1 {
		opts = append(opts, spawn.WithNode(f.NodeRank, f.Nodes, f.Master))
	}
	if f.StartTimeout != nil {
		opts = append(opts, spawn.WithStartTimeout(*f.StartTimeout))
	}
	if f.GracePeriod != nil {
		opts = append(opts, spawn.WithGracePeriod(*f.GracePeriod))
	}
	if f.ReportPeriod != nil {
		opts = append(opts, spawn.WithReportPeriod(*f.ReportPeriod))
	}
	if f.MPI {
		m := f.MPIRun
		m.OnStart = func(argv []string) { verbose(f, "command", argv...) }
		opts = append(opts, spawn.WithMPI(m))
	}
	if f.IsElastic() {
		e := f.Elastic
		if f.DiscoveryScript != "" {
			e.Discover = func(ctx context.Context) ([]spawn.Host, error) {
				found, err := discover(ctx, f)
				return spawnHosts(found), err
			}
		}
		opts = append(opts, spawn.WithElastic(e))
	}
	return opts
}

// runsBench reports whether a command is kolo bench, whose ranks must form a job of their own.
func runsBench(argv []string) bool {
	return len(argv) > 1 && argv[1] == "bench" && slices.Contains([]string{"kolo", filepath.Base(os.Args[0])}, filepath.Base(argv[0]))
}

func spawnHosts(list []hostlist.Host) (converted []spawn.Host) {
	for _, h := range list {
		converted = append(converted, spawn.Host(h))
	}
	return converted
}

// buildReport has the headings of horovodrun's, which scripts search.
func buildReport() string {
	box := func(backend, label string) string {
		if slices.Contains(distributed.Backends(), backend) {
			return "    [X] " + label + "\n"
		}
		return "    [ ] " + label + "\n"
	}
	controllers := box("mpi", "MPI") + box("tcp", "Gloo (the tcp backend stands in)")
	return fmt.Sprintf("Kolo %s:\n\nAvailable Controllers:\n%s\nAvailable Tensor Operations:\n%s\n%s\n",
		version.String(), controllers, box("nccl", "NCCL")+controllers,
		"MPI and NCCL are loaded as a job starts. kolo doctor tests them on this host.")
}
