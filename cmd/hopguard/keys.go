package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func keysCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "keys", Short: "Manage hopguard's signing keys"}
	cmd.AddCommand(&cobra.Command{
		Use:   "rotate",
		Short: "Sign with a new key from now on",
		Long: `Sign tokens, cards and audit checkpoints with a new key. The old key stays
published, so what it signed still verifies, and its private half is deleted.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, _, k, err := a.open(cmd.Context())
			if err != nil {
				return err
			}
			retired := k.Current()
			if err := k.Rotate(cmd.Context(), a.operator()); err != nil {
				return err
			}
			if a.json {
				return a.emit(map[string]string{"current": k.Current(), "retired": retired})
			}
			_, err = fmt.Fprintf(a.stdout, "signing with %s; what %s signed still verifies\n", k.Current(), retired)
			return err
		},
	})
	return cmd
}
