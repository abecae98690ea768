package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/console"
	"github.com/hopguard/hopguard/internal/signin"
)

func consoleCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "console",
		Short: "Print a one-time link that signs you in to the console",
		Long:  fmt.Sprintf("Print a link that signs you in to the console. It works once, within %d minutes.", signin.LinkLife/time.Minute),
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, st, _, err := a.open(cmd.Context())
			if err != nil {
				return err
			}
			link, err := console.Link(cmd.Context(), cfg, st, a.operator())
			if err != nil {
				return err
			}
			if a.json {
				return a.emit(map[string]string{"url": link})
			}
			_, err = fmt.Fprintln(a.stdout, link)
			return err
		},
	}
}
