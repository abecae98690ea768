package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/revoke"
)

func keysCommand(a *app) *cobra.Command {
	var withdraw bool
	rotate := &cobra.Command{
		Use:   "rotate",
		Short: "Sign with a new key from now on",
		Long: `Sign tokens, cards and audit checkpoints with a new key. The old key stays
published, so what it signed still verifies, and its private half is deleted.

If a key may have leaked, add --withdraw. Every token and card that an earlier
key signed then fails, and only audit checkpoints still verify.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if withdraw {
				return a.withdrawKeys(cmd.Context())
			}
			return a.rotateKeys(cmd.Context())
		},
	}
	rotate.Flags().BoolVar(&withdraw, "withdraw", false, "refuse every token that an earlier key signed")
	cmd := &cobra.Command{Use: "keys", Short: "Manage hopguard's signing keys"}
	cmd.AddCommand(rotate)
	return cmd
}

func (a *app) rotateKeys(ctx context.Context) error {
	_, _, k, err := a.open(ctx)
	if err != nil {
		return err
	}
	retired := k.Current()
	if err := k.Rotate(ctx, a.operator()); err != nil {
		return err
	}
	if a.json {
		return a.emit(map[string]string{"current": k.Current(), "retired": retired})
	}
	_, err = fmt.Fprintf(a.stdout, "signing with %s; what %s signed still verifies\n", k.Current(), retired)
	return err
}

func (a *app) withdrawKeys(ctx context.Context) error {
	cfg, st, k, err := a.open(ctx)
	if err != nil {
		return err
	}
	withdrawn := k.Current()
	if err := k.Withdraw(ctx, a.operator()); err != nil {
		return err
	}
	// With the embedded issuer a thief could have been any user. The streams,
	// chains and webhooks that they started show no token again, so they are revoked.
	if len(cfg.Issuers) == 0 {
		if err := revoke.Everyone(ctx, st, a.operator()); err != nil {
			return err
		}
	}
	// A checkpoint by the new key vouches for all those before it, which the
	// thief can then no longer replace.
	if err := st.Checkpoint(ctx); err != nil {
		return err
	}
	if a.json {
		return a.emit(map[string]string{"current": k.Current(), "withdrawn": withdrawn})
	}
	_, err = fmt.Fprintf(a.stdout, "signing with %s; %s and all other earlier keys are withdrawn, and their tokens fail\n", k.Current(), withdrawn)
	return err
}
