// Command hopguard is a reverse proxy that guards calls to and between A2A agents.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/termtext"
)

// version is set by release builds. Others take it from the module.
var version string

var commands = []func(*app) *cobra.Command{
	demoCommand, serveCommand, initCommand, checkCommand, tokenCommand, cardCommand, mandateCommand,
	policyCommand, suggestCommand, auditCommand, approvalsCommand, knownCommand, revokeCommand, keysCommand, consoleCommand,
}

// errFailed gives exit status 1 when the command has already said why.
var errFailed = errors.New("failed")

// A misuse is a mistake in the command line. It gives exit status 2.
type misuse struct{ error }

func usageError(format string, args ...any) error { return misuse{fmt.Errorf(format, args...)} }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a clean end; a second one kills.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run carries out one command line and returns its exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	a := &app{stdout: stdout, stderr: stderr}
	root := rootCommand(a)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err := errors.Join(err, a.close()); err == nil {
		return 0
	} else if !errors.Is(err, errFailed) {
		// An error may quote an agent or its card, so terminal escapes in it are made harmless.
		fmt.Fprintln(stderr, "error:", termtext.Lines(err.Error()))
	}
	if !a.started || errors.As(err, new(misuse)) {
		fmt.Fprintf(stderr, "hint: run '%s --help'\n", cmd.CommandPath())
		return 2
	}
	return 1
}

func rootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "hopguard",
		Short: "Guard calls to and between A2A agents",
		Long: `hopguard is a reverse proxy for A2A agents and MCP servers. It pins their cards
and tools, checks their callers, narrows authority at every hop, treats what
they say as untrusted, and keeps a record that shows tampering.`,
		Example: `  hopguard demo
  hopguard serve --agent http://localhost:9999`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.configFile, "config", "", "configuration `file` (default "+defaultConfigFile+")")
	flags.StringVar(&a.dataDir, "data", "", "data `folder` of 'serve --agent', in place of a file (default "+config.DefaultData+")")
	flags.BoolVar(&a.json, "json", false, "report as JSON; lists are JSON Lines")
	for _, command := range commands {
		root.AddCommand(command(a))
	}
	root.InitDefaultCompletionCmd()
	a.tellMisuse(root)
	return root
}

// tellMisuse sets a.started once a command line has been understood. An error
// before that is a mistake in the command line, and gives exit status 2.
func (a *app) tellMisuse(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		a.tellMisuse(cmd)
		run := cmd.RunE
		if run == nil {
			// cobra answers `hopguard audit verfy` with help and exit status 0,
			// which a script would take for a log that verified.
			cmd.Args = cobra.NoArgs
			run = func(cmd *cobra.Command, _ []string) error {
				return usageError("%s needs a subcommand", cmd.CommandPath())
			}
		}
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if a.configFile != "" && a.dataDir != "" {
				return usageError("give --config or --data, not both: a configuration file names its own data folder")
			}
			a.started = true
			return run(cmd, args)
		}
	}
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, info.Main.Version, "(devel)")
	}
	return version
}
