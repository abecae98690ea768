package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/taint"
	"github.com/hopguard/hopguard/internal/termtext"
	"github.com/hopguard/hopguard/tokens"
)

// A choiceFilter selects remembered targets. An empty field matches all.
type choiceFilter struct {
	subject, issuer, kind string
	values                []string
}

func (f choiceFilter) matches(c approvals.Choice) bool {
	return (f.kind == "" || f.kind == c.Kind) && (len(f.values) == 0 || slices.ContainsFunc(f.values, func(value string) bool {
		return taint.Same(c.Target(), call.Target{Kind: c.Kind, Value: value})
	}))
}

func knownCommand(a *app) *cobra.Command {
	var f choiceFilter
	list := &cobra.Command{
		Use:   "list",
		Short: "List the targets that people chose to remember when they approved a hold",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.listKnown(cmd.Context(), f) },
	}
	forget := &cobra.Command{
		Use:   "forget [VALUE...]",
		Short: "Forget remembered targets, so that calls to them are held again",
		Long:  "Forget remembered targets, so that calls to them are held again. With no value, it forgets all those of --subject.",
		RunE: func(cmd *cobra.Command, values []string) error {
			if cmd.Flags().Changed("subject") && f.subject == "" { // an unset variable must not mean every user
				return usageError("--subject is empty")
			}
			f.values = values
			return a.forgetKnown(cmd.Context(), f)
		},
	}
	cmd := &cobra.Command{Use: "known", Short: "List and forget remembered targets"}
	cmd.PersistentFlags().StringVar(&f.subject, "subject", "", "only those of this user")
	cmd.PersistentFlags().StringVar(&f.issuer, "issuer", "", "only those of this issuer's users")
	cmd.PersistentFlags().StringVar(&f.kind, "kind", "", "only those of this kind, such as email")
	cmd.AddCommand(list, forget)
	return cmd
}

// openChoices returns the choices of the subjects that f selects.
func (a *app) openChoices(ctx context.Context, f choiceFilter) (approvals.Book, []approvals.Choices, error) {
	holds, err := a.openHolds(ctx)
	if err != nil {
		return holds, nil, err
	}
	all, err := holds.AllChoices(ctx)
	return holds, slices.DeleteFunc(all, func(cs approvals.Choices) bool {
		return f.subject != "" && f.subject != cs.Subject || f.issuer != "" && !tokens.SameIssuer(f.issuer, cs.Issuer)
	}), err
}

type knownRow struct {
	Subject string `json:"subject"`
	Issuer  string `json:"issuer"`
	approvals.Choice
}

func (a *app) listKnown(ctx context.Context, f choiceFilter) error {
	_, all, err := a.openChoices(ctx, f)
	if err != nil {
		return err
	}
	var rows []knownRow
	for _, cs := range all {
		for _, c := range cs.Values {
			if f.matches(c) {
				rows = append(rows, knownRow{cs.Subject, cs.Issuer, c})
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b knownRow) int { return a.Since.Compare(b.Since) })
	if a.json {
		for _, row := range rows {
			if err := a.emit(row); err != nil {
				return err
			}
		}
		return nil
	}
	if len(rows) == 0 {
		fmt.Fprintln(a.stderr, "nothing is remembered")
		return nil
	}
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "SUBJECT\tKIND\tVALUE\tSINCE\tBY")
	for _, r := range rows {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", termtext.Safe(r.Subject), r.Kind, termtext.Safe(r.Value), r.Since.UTC().Format(time.RFC3339), termtext.Safe(r.By))
	}
	return w.Flush()
}

func (a *app) forgetKnown(ctx context.Context, f choiceFilter) error {
	if f.subject == "" && len(f.values) == 0 {
		return usageError("name the values to forget, or --subject to forget all those of one user")
	}
	holds, all, err := a.openChoices(ctx, f)
	if err != nil {
		return err
	}
	total := 0
	for _, cs := range all {
		n, err := holds.Forget(ctx, cs, f.matches, a.operator())
		if err != nil {
			return err
		}
		total += n
	}
	if total == 0 {
		return errors.New("no such target is remembered\nhint: 'hopguard known list' shows those that are")
	}
	if a.json {
		return a.emit(map[string]int{"forgotten": total})
	}
	_, err = fmt.Fprintln(a.stdout, "forgot", total)
	return err
}
