package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/termtext"
)

func approvalsCommand(a *app) *cobra.Command {
	var all bool
	list := &cobra.Command{
		Use:   "list",
		Short: "List the held messages that wait for a person, oldest first",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.listApprovals(cmd.Context(), all) },
	}
	list.Flags().BoolVar(&all, "all", false, "also those that are decided, used or expired")
	onOne := func(use, short string, run func(context.Context, *store.Store, string) error) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
			_, st, _, err := a.open(cmd.Context())
			if err == nil {
				err = run(cmd.Context(), st, args[0])
			}
			if errors.Is(err, approvals.ErrNotFound) {
				return fmt.Errorf("%w: %s\nhint: 'hopguard approvals list' shows those that wait", err, args[0])
			}
			return err
		}}
	}
	cmd := &cobra.Command{Use: "approvals", Short: "Review, approve and deny held messages"}
	cmd.AddCommand(list,
		onOne("show ID", "Show the exact message, its chain and why it was held", a.showApproval),
		onOne("approve ID", "Let a held message through, once", a.decideApproval(true)),
		onOne("deny ID", "Reject a held message", a.decideApproval(false)))
	return cmd
}

func (a *app) listApprovals(ctx context.Context, all bool) error {
	_, st, _, err := a.open(ctx)
	if err != nil {
		return err
	}
	read := approvals.Waiting
	if all {
		read = approvals.List
	}
	list, err := read(ctx, st)
	if err != nil {
		return err
	}
	if a.json {
		for _, h := range list {
			if err := a.emit(h); err != nil {
				return err
			}
		}
		return nil
	}
	if len(list) == 0 {
		fmt.Fprintln(a.stderr, "nothing is waiting")
		return nil
	}
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "ID\tSTATE\tHELD\tSUBJECT\tCALLER\tAGENT\tREASON")
	for _, h := range list {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", h.ID, h.State, h.Created.UTC().Format(time.RFC3339),
			termtext.Safe(h.Subject), cmp.Or(h.Caller, "-"), h.Agent, termtext.Safe(strings.Join(h.Reasons, "; ")))
	}
	return w.Flush()
}

func (a *app) showApproval(ctx context.Context, st *store.Store, id string) error {
	h, err := approvals.Get(ctx, st, id)
	if err != nil {
		return err
	}
	var message jsontext.Value
	switch held, err := h.Message(ctx, st); {
	case err == nil:
		message = held.MessageJSON()
	case !errors.Is(err, approvals.ErrClosed):
		return err
	}
	if a.json {
		return a.emit(struct {
			*approvals.Approval
			Request jsontext.Value `json:"request,omitzero"`
		}{h, message})
	}
	row := func(name string, values ...string) {
		for _, v := range values {
			fmt.Fprintf(a.stdout, "%-9s %s\n", name, termtext.Safe(v))
		}
	}
	row("approval", h.ID)
	row("state", string(h.State))
	if h.DecidedBy != "" {
		row("decided", h.Decided.UTC().Format(time.RFC3339)+" by "+h.DecidedBy)
	}
	if h.State.Open() {
		row("expires", h.Expires.UTC().Format(time.RFC3339))
	}
	row("subject", h.Subject+" ("+h.Issuer+")")
	row("chain", strings.Join(append(h.Path, h.Agent), " -> ")+" ("+h.Chain+")")
	row("reason", h.Reasons...)
	row("taint", h.Sources...)
	row("derived", h.Derived...)
	if message == nil {
		row("message", "deleted when the approval closed")
		return nil
	}
	_, err = fmt.Fprintf(a.stdout, "\n%s\n", termtext.JSON(message))
	return err
}

func (a *app) decideApproval(approve bool) func(context.Context, *store.Store, string) error {
	state := approvals.Denied
	if approve {
		state = approvals.Approved
	}
	return func(ctx context.Context, st *store.Store, id string) error {
		if err := approvals.Decide(ctx, st, id, approve, a.operator()); err != nil {
			return err
		}
		if a.json {
			return a.emit(map[string]string{"id": id, "state": string(state), "decided_by": a.operator()})
		}
		_, err := fmt.Fprintln(a.stdout, state, id)
		return err
	}
}
