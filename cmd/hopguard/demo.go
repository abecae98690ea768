package main

import (
	"io"
	"log/slog"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/demo"
)

func demoCommand(a *app) *cobra.Command {
	var stay bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run agents and their tools behind a real proxy, and show what it did",
		Long: `Start four agents and two MCP servers of the official Go SDKs, and a real proxy, on
loopback and in a temporary folder. Play allowed, refused and held calls, and print
each as the audit log has it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o := demo.Options{Story: a.stdout, Stay: stay, Operator: a.operator(), Log: a.log(slog.LevelError)}
			o.Command = func(file string) string { return shellQuote(ownName()) + " --config " + shellQuote(file) }
			if a.json {
				o.Story, o.Records = io.Discard, a.stdout
				if stay { // the story ends with the console's link
					o.Story = a.stderr
				}
			}
			return demo.Run(cmd.Context(), o)
		},
	}
	cmd.Flags().BoolVar(&stay, "stay", false, "keep running afterwards, and print a link to the console")
	return cmd
}

// ownName returns what to type in a shell to run this program. Under `go run`
// it is not on the PATH, and another hopguard may be.
func ownName() string {
	self, err := os.Executable()
	onPath, _ := exec.LookPath("hopguard")
	if err != nil || onPath == self {
		return "hopguard"
	}
	return self
}
