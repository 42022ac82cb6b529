package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/goiwarp/iwarp/internal/version"
)

// The exit statuses. Scripts depend on them.
const (
	exitOK           = 0
	exitFailed       = 1
	exitUsage        = 2
	exitRegression   = 3
	exitIncomparable = 4
	exitInterrupted  = 130
)

// An exitError ends the program with a chosen status. If err is nil, nothing is
// printed.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// usageErrorf reports a bad command line from within a command's RunE.
func usageErrorf(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// argCount takes from least to most arguments, and otherwise says what is wanted.
func argCount(least, most int, wanted string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("give %s; the arguments were %q", wanted, args)
		}
		return nil
	}
}

// The headings of the help text, for cobra.Command.GroupID.
const (
	groupBenchmarks = "benchmarks"
	groupResults    = "results"
	groupTools      = "tools"
)

var commands []func() *cobra.Command

// register adds a command, from an init function in that command's file. The
// command is built anew for each execution, so it keeps its flags in locals. It
// does its work in RunE, with cmd.Context, cmd.OutOrStdout and cmd.ErrOrStderr.
func register(build func() *cobra.Command) { commands = append(commands, build) }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "iwarp",
		Short: "Measure, test and inspect RDMA connections, with or without an adapter",
		Example: `  iwarp pingpong --loopback -T 2    both ends in this process
  iwarp pingpong                    a server
  iwarp pingpong HOST               its client`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddGroup(
		&cobra.Group{ID: groupBenchmarks, Title: "Benchmarks:"},
		&cobra.Group{ID: groupResults, Title: "Results:"},
		&cobra.Group{ID: groupTools, Title: "Tools:"},
	)
	root.SetHelpCommandGroupID(groupTools)
	root.SetCompletionCommandGroupID(groupTools)
	for _, build := range commands {
		root.AddCommand(build())
	}
	groupFlagsInHelp(root)
	completeFlagValues(root)
	return root
}

// execute runs one command line and returns its exit status.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	checked := &checkedWriter{w: stdout, stop: stop}
	stderr = escapingWriter{stderr}
	root := newRoot()
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	root.SetIn(stdin)
	root.SetOut(checked)
	root.SetErr(stderr)
	refuseUnknownTopics(root)
	started := false
	noteStart(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	if err = checked.outcome(err); err == nil {
		return exitOK
	}
	status := exitFailed
	var exit *exitError
	switch {
	case errors.As(err, &exit):
		status = exit.status
		if exit.err == nil {
			return status
		}
	case !started: // cobra refused the command, a flag or the arguments
		status = exitUsage
	case interrupted(cmd, err):
		status, err = exitInterrupted, errors.New("interrupted")
	}
	fmt.Fprintf(stderr, "%s: %v\n", cmd.CommandPath(), err)
	if status == exitUsage {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return status
}

// interrupted reports whether err only says that a signal ended the command.
func interrupted(cmd *cobra.Command, err error) bool {
	ctx := cmd.Context()
	return ctx.Err() != nil && stdoutFailure(cmd) == nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)))
}

// noteStart makes every command under cmd set *started when its work begins.
func noteStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		noteStart(sub, started)
	}
}
