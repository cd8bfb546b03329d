// Command verbena is RDMA without the hardware, the kernel module or root.
//
// This package holds flags and output only, one file a command.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/internal/ownpeer"
)

// exitInterrupted is what a shell reports for a program that SIGINT ended.
const exitInterrupted = 130

func main() { os.Exit(execute()) }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "verbena",
		Short:         "RDMA without the hardware, the kernel module or root",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("verbena {{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(newPerfCommand())
	root.AddCommand(newPingCommand())
	root.AddCommand(newRDSCommand())
	root.AddCommand(newSMBCommand())
	root.AddCommand(daemonCommands()...)
	root.AddCommand(newVersionCommand())
	return root
}

// execute runs the command line and returns the exit status. The first SIGINT or SIGTERM cancels
// the command's context, and a second ends the process.
func execute() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	ctx = ownpeer.Attach(ctx)

	command, err := newRootCommand().ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return exitInterrupted
	case ownpeer.IsChild():
		fmt.Fprintf(os.Stderr, "%s (own peer): %v\n", command.CommandPath(), err)
	default:
		fmt.Fprintf(os.Stderr, "%s: %v\n", command.CommandPath(), err)
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.status
	}
	return 1
}

// exitError is a failure with an exit status of its own.
type exitError struct {
	status int
	error
}

func (e *exitError) Unwrap() error { return e.error }

// usageError points from a mistake in the command line to the help.
func usageError(command *cobra.Command, err error) error {
	return fmt.Errorf("%w\nSee '%s --help'", err, command.CommandPath())
}

// requireSubcommand makes a group of commands fail on a name that it lacks, where cobra would
// print the help and succeed.
func requireSubcommand(group *cobra.Command) {
	group.Args = cobra.ArbitraryArgs
	group.FParseErrWhitelist.UnknownFlags = true
	group.RunE = func(_ *cobra.Command, args []string) error {
		var names []string
		for _, command := range group.Commands() {
			names = append(names, command.Name())
		}
		err := fmt.Errorf("name one of: %s", strings.Join(names, ", "))
		if len(args) > 0 {
			err = fmt.Errorf("unknown command %q: %w", args[0], err)
		}
		return usageError(group, err)
	}
}
