package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/internal/termtext"
)

func cardCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "card", Short: "Verify an agent card, or review a change to one"}
	cmd.AddCommand(cardVerifyCommand(a), cardDiffCommand(a), cardAcceptCommand(a))
	return cmd
}

// cardFlags adds the flags that fill in an agent's entry, for commands that run
// without a configuration.
func cardFlags(cmd *cobra.Command, entry *config.Agent) {
	flags := cmd.Flags()
	flags.StringVar(&entry.Card.JWKS, "jwks", "", "`file` of the keys that sign the card; makes a signature mandatory")
	flags.StringVar(&entry.CA, "ca", "", "PEM `file` of the authority that signs the agent's certificate")
	flags.StringVar(&entry.Card.Origin, "origin", "", "another `origin` that the card may name")
	flags.BoolVar(&entry.AllowHTTP, "allow-http", false, "allow plain HTTP to a host that is not loopback")
}

func cardVerifyCommand(a *app) *cobra.Command {
	var entry config.Agent
	cmd := &cobra.Command{
		Use:   "verify URL|FILE",
		Short: "Check a card's TLS, redirects, origin, shape, signature and schemes",
		Long: `Check a card's TLS, redirects, origin, shape, signature and schemes, and exit
with status 1 if one fails. It needs no configuration, and given a file it dials nothing.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.verifyCard(cmd.Context(), &entry, args[0]) },
	}
	cardFlags(cmd, &entry)
	return cmd
}

func (a *app) verifyCard(ctx context.Context, entry *config.Agent, target string) (err error) {
	var file []byte
	if strings.Contains(target, "://") {
		entry.SetURL(target)
	} else {
		file, err = readCardFile(target)
		if err != nil {
			return err
		}
	}
	upstream, err := targets.NewUpstream(entry, config.DefaultLimits(), nil)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, targets.FetchTimeout)
	defer cancel()
	for _, r := range upstream.Source.Report(ctx, file) {
		if r.Status == cardverify.Failed {
			err = errFailed
		}
		if !a.json {
			fmt.Fprintf(a.stdout, "%-4s  %-9s  %s\n", r.Status, r.Check, termtext.Safe(r.Detail))
		} else if err := a.emit(r); err != nil {
			return err
		}
	}
	return err
}

// readCardFile reads at most one byte more than a card may have, so that a huge
// file is refused without being read whole.
func readCardFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w\nhint: a URL starts with https:// or http://", err)
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, config.DefaultLimits().Card+1))
}

// agentNamed returns a configured agent that has a card. Nothing is fetched.
func (a *app) agentNamed(ctx context.Context, name string) (*targets.Agent, error) {
	cfg, st, k, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	set, err := quietAgents(cfg, st, k)
	if err != nil {
		return nil, err
	}
	switch agent := set.Get(name); {
	case agent == nil:
		return nil, fmt.Errorf("no agent is named %q\nhint: the agents are %s", name, strings.Join(cfg.Names(), ", "))
	case agent.URL == "":
		return nil, fmt.Errorf("%s has no url, and so no card", name)
	default:
		return agent, nil
	}
}

func cardDiffCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "diff NAME",
		Short: "Show how an agent's card, or a server's tools, differ from what is accepted",
		Args:  cobra.ExactArgs(1),
		RunE:  func(cmd *cobra.Command, args []string) error { return a.diffCard(cmd.Context(), args[0]) },
	}
}

func (a *app) diffCard(ctx context.Context, name string) error {
	agent, err := a.agentNamed(ctx, name)
	if err != nil {
		return err
	}
	agent.Refresh(ctx)
	status := agent.Status()
	if status.Proposed == "" && status.Cause != "" {
		return fmt.Errorf("the card of %s fails: %s", name, termtext.Safe(status.Cause))
	}
	if err := agent.MarkShown(ctx, status.Proposed); err != nil {
		return err
	}
	if a.json {
		return a.emit(status)
	}
	if status.Proposed == "" {
		fmt.Fprintf(a.stdout, "The card of %s has not changed.\n", name)
		return nil
	}
	printChanges(a.stdout, status.Changes)
	if status.Cause != "" {
		fmt.Fprintf(a.stdout, "Note: %s\n", termtext.Safe(status.Cause))
	}
	fmt.Fprintf(a.stdout, "This change waits for you. To take it: hopguard card accept %s\n", name)
	return nil
}

func printChanges(w io.Writer, changes []cardverify.Change) {
	for _, c := range changes {
		fmt.Fprintln(w, termtext.Safe(c.Path))
		if c.Old != "" {
			fmt.Fprintln(w, "  -", termtext.Safe(c.Old))
		}
		if c.New != "" {
			fmt.Fprintln(w, "  +", termtext.Safe(c.New))
		}
	}
}

func cardAcceptCommand(a *app) *cobra.Command {
	var decision targets.Acceptance
	var all bool
	cmd := &cobra.Command{
		Use:   "accept NAME|--all",
		Short: "Put an agent's changed card, or a server's changed tools, in force",
		Long: `Put an agent's changed card, or a server's changed and new tools, in force. It
fails if they have changed again since 'hopguard card diff' showed them.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case all == (len(args) == 1):
				return usageError("name one agent or server, or give --all")
			case all && decision.Unsigned:
				return usageError("--unsigned is for one agent at a time")
			case all:
				return a.acceptAllCards(cmd.Context())
			}
			return a.acceptCard(cmd.Context(), args[0], decision)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "show every change that waits, and take them together")
	cmd.Flags().BoolVar(&decision.Unsigned, "unsigned", false, "let a card that was signed go without a signature")
	return cmd
}

func (a *app) acceptCard(ctx context.Context, name string, decision targets.Acceptance) error {
	agent, err := a.agentNamed(ctx, name)
	if err != nil {
		return err
	}
	if err := agent.RefreshForAccept(ctx); err != nil {
		return err
	}
	before := agent.Status()
	decision.By = a.operator()
	if err := agent.Accept(ctx, decision); errors.Is(err, targets.ErrNothingProposed) {
		return fmt.Errorf("nothing to accept for %s: %s", name, termtext.Safe(cmp.Or(before.Cause, "its card has not changed")))
	} else if err != nil {
		return err
	}
	if a.json {
		return a.emit(agent.Status())
	}
	printChanges(a.stdout, before.Changes)
	fmt.Fprintf(a.stdout, "Accepted the card of %s (%s).\n", name, agent.Status().Digest)
	return nil
}

func (a *app) acceptAllCards(ctx context.Context) error {
	cfg, st, k, err := a.open(ctx)
	if err != nil {
		return err
	}
	set, err := quietAgents(cfg, st, k)
	if err != nil {
		return err
	}
	var fetches errgroup.Group
	fetches.SetLimit(64)
	for _, agent := range set.All() {
		if agent.URL != "" {
			fetches.Go(func() error { return agent.RefreshForAccept(ctx) })
		}
	}
	if err := fetches.Wait(); err != nil {
		return err
	}
	for _, agent := range set.All() {
		if status := agent.Status(); status.Proposed == "" && status.Cause != "" {
			fmt.Fprintf(a.stderr, "warning: the card of %s fails: %s\n", agent.Name, termtext.Safe(status.Cause))
		}
	}
	reviews, err := set.AcceptAll(ctx, a.operator())
	if err != nil {
		return err
	}
	if len(reviews) == 0 && !a.json {
		fmt.Fprintln(a.stdout, "No change is waiting.")
	}
	var refusals []error
	for _, r := range reviews {
		if r.Refusal != nil {
			refusals = append(refusals, fmt.Errorf("%s was not accepted: %s", r.Name, termtext.Safe(r.Refusal.Error())))
		}
		if err := a.printReview(r); err != nil {
			return err
		}
	}
	return errors.Join(refusals...)
}

func (a *app) printReview(r targets.Review) error {
	if a.json {
		return a.emit(struct {
			Name     string              `json:"name"`
			Accepted bool                `json:"accepted"`
			Digest   string              `json:"digest"`
			Changes  []cardverify.Change `json:"changes"`
		}{r.Name, r.Refusal == nil, r.Before.Proposed, r.Before.Changes})
	}
	fmt.Fprintf(a.stdout, "== %s\n", r.Name)
	printChanges(a.stdout, r.Before.Changes)
	if r.Refusal != nil {
		fmt.Fprintf(a.stdout, "The change of %s still waits.\n", r.Name)
	} else {
		fmt.Fprintf(a.stdout, "Accepted the card of %s (%s).\n", r.Name, r.Before.Proposed)
	}
	return nil
}
