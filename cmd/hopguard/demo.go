package main

import (
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/demo"
)

func demoCommand(a *app) *cobra.Command {
	var stay bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run three agents behind a real proxy, and show what it did",
		Long: `Start three agents of the official Go SDK and a real proxy, on loopback and in
a temporary folder. Play allowed, refused and held calls, and print each as the
audit log has it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o := demo.Options{Story: a.stdout, Stay: stay, Operator: a.operator(), Log: a.log(slog.LevelError)}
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
