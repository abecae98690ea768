package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/confirm"
	"github.com/hopguard/hopguard/internal/console"
	"github.com/hopguard/hopguard/internal/signin"
)

func consoleCommand(a *app) *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Print a one-time link that signs you in to the console",
		Long: fmt.Sprintf("Print a link that signs you in to the console. It works once, within %d minutes.\n"+
			"With --user, it signs that user of the embedded issuer in to the pages at which they decide their own holds.", signin.LinkLife/time.Minute),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, st, _, err := a.open(cmd.Context())
			if err != nil {
				return err
			}
			makeLink, name := console.Link, a.operator()
			if cmd.Flags().Changed("user") {
				makeLink, name = confirm.Link, user
			}
			link, err := makeLink(cmd.Context(), cfg, st, name)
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
	cmd.Flags().StringVar(&user, "user", "", "make the link for this user, as named with 'hopguard token --sub'")
	return cmd
}
