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
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/commerce"
	"github.com/hopguard/hopguard/internal/protocol"
	"github.com/hopguard/hopguard/internal/termtext"
)

// listedSummary is how much of each request the list shows, in bytes.
const listedSummary = 80

func approvalsCommand(a *app) *cobra.Command {
	var all bool
	list := &cobra.Command{
		Use:   "list",
		Short: "List the held requests that wait for a person, oldest first",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.listHolds(cmd.Context(), all) },
	}
	list.Flags().BoolVar(&all, "all", false, "also those that are decided, sent or expired")
	onOne := func(use, short string, run func(context.Context, approvals.Book, string) error) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
			holds, err := a.openHolds(cmd.Context())
			if err == nil {
				err = run(cmd.Context(), holds, args[0])
			}
			if errors.Is(err, approvals.ErrNotFound) {
				return fmt.Errorf("%w: %s\nhint: 'hopguard approvals list' shows those that wait", err, args[0])
			}
			return err
		}}
	}
	var remember bool
	approve := onOne("approve ID", "Have a held request sent, once", func(ctx context.Context, holds approvals.Book, id string) error {
		if remember {
			return a.decideHold(approvals.Book.ApproveAlways)(ctx, holds, id)
		}
		return a.decideHold(approvals.Book.Approve)(ctx, holds, id)
	})
	approve.Flags().BoolVar(&remember, "remember", false, "always allow its unknown targets for this user; 'approvals show' lists them")
	cmd := &cobra.Command{Use: "approvals", Short: "Review, approve and deny held requests"}
	cmd.AddCommand(list,
		onOne("show ID", "Show the exact request, its chain and why it was held", a.showHold),
		approve,
		onOne("deny ID", "Reject a held request", a.decideHold(approvals.Book.Deny)))
	return cmd
}

func (a *app) openHolds(ctx context.Context) (approvals.Book, error) {
	cfg, st, _, err := a.open(ctx)
	if err != nil {
		return approvals.Book{}, err
	}
	holds := approvals.NewBook(st, cfg.Audit.Retention)
	return holds, holds.Migrate(ctx, protocol.Describe)
}

func (a *app) listHolds(ctx context.Context, all bool) error {
	holds, err := a.openHolds(ctx)
	if err != nil {
		return err
	}
	read := holds.Waiting
	if all {
		read = holds.All
	}
	list, err := read(ctx)
	if err != nil {
		return err
	}
	if a.json {
		for _, h := range list {
			if err := a.emit(h.Shown); err != nil {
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
	fmt.Fprintln(w, "ID\tSTATE\tHELD\tSUBJECT\tCALLER\tTARGET\tREQUEST\tREASON")
	for _, h := range list {
		request := "-"
		if h.State.Open() {
			request = approvals.Gist(h.Summary, listedSummary)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", h.ID, h.State, h.Created.UTC().Format(time.RFC3339), termtext.Safe(h.Subject),
			cmp.Or(h.Caller, "-"), termtext.Safe(h.Target()), termtext.Safe(request), termtext.Safe(strings.Join(h.Reasons, "; ")))
	}
	return w.Flush()
}

// A shownHold is a hold with what it keeps while it is open.
type shownHold struct {
	approvals.Shown
	NeedsOwner bool               `json:"needs_owner,omitzero"`
	Asked      string             `json:"asked,omitzero"`
	Targets    []call.Target      `json:"targets,omitzero"`
	Earlier    []earlierHold      `json:"earlier,omitzero"`
	Purchase   *commerce.Purchase `json:"purchase,omitzero"`
	Request    jsontext.Value     `json:"request,omitzero"`
}

// An earlierHold is an approvals.Predecessor, as --json has it.
type earlierHold struct {
	approvals.Earlier `json:",inline"`
	State             call.HoldState `json:"state"`
}

func readHold(ctx context.Context, holds approvals.Book, h *approvals.Hold) (shownHold, error) {
	shown := shownHold{Shown: h.Shown, NeedsOwner: h.NeedsOwner(time.Now())}
	kept, err := holds.Request(ctx, h)
	if errors.Is(err, approvals.ErrClosed) {
		return shown, nil
	}
	if err != nil {
		return shown, err
	}
	action, err := protocol.Describe(h.Protocol, kept.Stored)
	if err != nil {
		return shown, err
	}
	shown.Targets, shown.Purchase, shown.Request = kept.Targets, kept.Purchase, action.Body.JSON()
	predecessors, err := holds.Predecessors(ctx, kept)
	if err != nil {
		return shown, err
	}
	for _, p := range predecessors {
		shown.Earlier = append(shown.Earlier, earlierHold{p.Earlier, p.Now.State})
	}
	if kept.Sender != nil {
		shown.Asked = kept.Sender.Origin.Asked
	}
	return shown, nil
}

func (a *app) showHold(ctx context.Context, holds approvals.Book, id string) error {
	h, err := holds.Get(ctx, id)
	if err != nil {
		return err
	}
	shown, err := readHold(ctx, holds, h)
	if err != nil {
		return err
	}
	if a.json {
		return a.emit(shown)
	}
	row := func(name string, values ...string) {
		for _, v := range values {
			if v != "" {
				fmt.Fprintf(a.stdout, "%-9s %s\n", name, termtext.Safe(v))
			}
		}
	}
	row("hold", h.ID)
	row("state", string(h.State))
	row("detail", h.Detail)
	if h.DecidedBy != "" {
		row("decided", h.Decided.UTC().Format(time.RFC3339)+" by "+h.DecidedBy)
	}
	if !h.Sent.IsZero() {
		row(map[bool]string{true: "tried", false: "sent"}[h.State == call.HoldFailed], h.Sent.UTC().Format(time.RFC3339))
	}
	if h.State.Open() {
		row("expires", h.Expires.UTC().Format(time.RFC3339))
		row("for", map[bool]string{true: "its user, or an operator", false: "an operator"}[h.AsksUser()])
	}
	if shown.NeedsOwner {
		row("note", approvals.NeedsOwnerNote)
	}
	row("subject", h.Subject+" ("+h.Issuer+")")
	row("asked", shown.Asked)
	row("chain", strings.Join(append(h.Path, h.Target()), " -> ")+" ("+h.Chain+")")
	row("reason", h.Reasons...)
	row("taint", h.Sources...)
	row("derived", h.Derived...)
	for _, t := range shown.Targets {
		switch {
		case t.Kind == "":
			row("unknown", t.Path+" is in neither targets nor content")
		case t.Known == "":
			row("unknown", t.Path+" ("+t.Kind+"): "+t.Value)
		default:
			row("known", t.Path+" ("+t.Kind+", "+t.Known+"): "+t.Value)
		}
	}
	for _, earlier := range shown.Earlier {
		row("earlier", earlier.ID+", now "+string(earlier.State)+": "+earlier.Summary)
	}
	if p := shown.Purchase; p != nil {
		for _, line := range p.Rows() {
			row("pays", line.What+"  "+line.Amount)
		}
		if p.Cart != nil {
			row("goes to", p.Cart.Delivery)
		}
	}
	row("task", h.Task)
	if shown.Request == nil {
		row("request", "deleted when the hold closed")
		return nil
	}
	_, err = fmt.Fprintf(a.stdout, "\n%s\n", termtext.JSON(shown.Request))
	return err
}

type decision func(approvals.Book, context.Context, string, approvals.Decider) (*approvals.Hold, error)

func (a *app) decideHold(decide decision) func(context.Context, approvals.Book, string) error {
	return func(ctx context.Context, holds approvals.Book, id string) error {
		h, err := decide(holds, ctx, id, approvals.Decider{Name: a.operator(), Operator: true})
		if err != nil {
			return err
		}
		if h.Remembered > 0 {
			fmt.Fprintf(a.stderr, "remembered %d of its targets; 'hopguard known list' shows them\n", h.Remembered)
		}
		switch {
		case a.json:
			return a.emit(shownHold{Shown: h.Shown, NeedsOwner: h.NeedsOwner(time.Now())})
		case h.NeedsOwner(time.Now()):
			fmt.Fprintln(a.stderr, "note:", approvals.NeedsOwnerNote)
		case h.State == call.HoldApproved:
			fmt.Fprintf(a.stderr, "a running hopguard now sends it; 'hopguard approvals show %s' says what came of it\n", id)
		}
		_, err = fmt.Fprintln(a.stdout, h.State, id)
		return err
	}
}
