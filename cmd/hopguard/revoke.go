package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/revoke"
	"github.com/hopguard/hopguard/internal/termtext"
	"github.com/hopguard/hopguard/tokens"
)

func revokeCommand(a *app) *cobra.Command {
	var chain, subject, issuer string
	cmd := &cobra.Command{
		Use:   "revoke --chain ID | --subject SUBJECT",
		Short: "End a chain, or all that a subject's present tokens allow",
		Long: `End a chain, or all that a subject's present tokens allow, and close their open
streams. A new token works: at once from the embedded issuer, and from any other
if it is issued over a minute later. To lock someone out, disable them at their
issuer too.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if (chain == "") == (subject == "") {
				return usageError("give either --chain or --subject")
			}
			if chain != "" && issuer != "" {
				return usageError("--issuer goes with --subject")
			}
			if chain != "" {
				return a.revokeChain(cmd.Context(), chain)
			}
			return a.revokeSubject(cmd.Context(), tokens.Subject{Issuer: issuer, ID: subject})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&chain, "chain", "", "the `id` of the chain, or of any call in it")
	flags.StringVar(&subject, "subject", "", "the subject's `id`, or ISSUER#ID")
	flags.StringVar(&issuer, "issuer", "", "the `URL` of the subject's issuer (default every issuer)")
	return cmd
}

func (a *app) revokeChain(ctx context.Context, id string) error {
	_, st, _, err := a.open(ctx)
	if err != nil {
		return err
	}
	// A mistyped id must not look like a chain that has been stopped.
	for call, err := range st.Calls(ctx, audit.Filter{ID: id}) {
		if err != nil {
			return err
		}
		if call.Chain == "" || id != call.Chain && id != call.Call { // a task's id is not taken, since a task may be in many chains
			continue
		}
		if err := revoke.Chain(ctx, st, call.Chain, a.operator()); err != nil {
			return err
		}
		return a.revoked(map[string]string{"chain": call.Chain}, "chain "+call.Chain)
	}
	return fmt.Errorf("no chain or call has the id %q\nhint: 'hopguard audit show ID' gives the chains of a task", id)
}

func (a *app) revokeSubject(ctx context.Context, s tokens.Subject) error {
	if err := tokens.CheckSubject(s.ID); err != nil {
		return usageError("--subject: %w", err)
	}
	cfg, st, _, err := a.open(ctx)
	if err != nil {
		return err
	}
	issuers := []string{cfg.PublicURL, tokens.AgentIssuer}
	for _, listed := range cfg.Issuers {
		issuers = append(issuers, listed.URL)
	}
	known := func(name string) string {
		for _, issuer := range issuers {
			if tokens.SameIssuer(issuer, name) {
				return issuer
			}
		}
		return ""
	}
	if s.Issuer != "" {
		s.Issuer = known(s.Issuer)
		if s.Issuer == "" {
			return fmt.Errorf("--issuer is not a trusted issuer\nhint: use one of %s", strings.Join(issuers, ", "))
		}
	} else if issuer, id, _ := strings.Cut(s.ID, "#"); id != "" && known(issuer) != "" {
		s = tokens.Subject{Issuer: known(issuer), ID: id} // ISSUER#ID is how agents see the user, and so how their logs spell it
	}
	var skew time.Duration // the embedded issuer has hopguard's own clock
	if len(cfg.Issuers) > 0 && s.Issuer != tokens.AgentIssuer {
		skew = tokens.ClockSkew
	}
	if err := revoke.Subject(ctx, st, s, skew, a.operator()); err != nil {
		return err
	}
	if err := a.revoked(map[string]string{"subject": s.ID, "issuer": s.Issuer},
		fmt.Sprintf("the tokens that %s has from %s so far", s.ID, cmp.Or(s.Issuer, "any issuer"))); err != nil {
		return err
	}
	if skew > 0 {
		fmt.Fprintf(a.stderr, "note: the issuer's clock may be fast, so tokens that it dates in the next %.0f seconds are revoked too\n", skew.Seconds())
	}
	// A mistyped name must not look like a user who has been stopped.
	for call, err := range st.Calls(ctx, audit.Filter{Subject: s.ID}) {
		if err != nil || call.IsCall() && (s.Issuer == "" || tokens.SameIssuer(s.Issuer, call.Issuer)) {
			return err
		}
	}
	fmt.Fprintln(a.stderr, "note: no call of that subject is on record; 'hopguard audit list' shows how subjects are spelt")
	return nil
}

func (a *app) revoked(fields map[string]string, text string) error {
	if a.json {
		return a.emit(fields)
	}
	_, err := fmt.Fprintln(a.stdout, "revoked", termtext.Safe(text))
	return err
}
