package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/confirm"
	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/protocol"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/internal/termtext"
	"github.com/hopguard/hopguard/policy"
)

func checkCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Check the configuration, cards, issuers and policies, without serving",
		Long: `Check the configuration, cards, issuers and policies, without serving, and exit
with status 1 on a problem. Each agent is asked for a task that does not exist, to
see whether it takes its credential, and each MCP server for its tools. A card or a
list of tools that is seen for the first time is pinned.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.check(cmd.Context()) },
	}
}

// A checked is one agent, server, issuer or policy set, and what is wrong with it.
type checked struct {
	Kind       string         `json:"kind"`
	Name       string         `json:"name"`
	URL        string         `json:"url,omitempty"`
	Mode       string         `json:"mode,omitempty"`
	Capture    bool           `json:"capture,omitzero"`
	Card       targets.State  `json:"card,omitempty"`
	Signed     bool           `json:"signed,omitzero"`
	Callers    string         `json:"callers,omitempty"`
	Credential string         `json:"credential,omitempty"`
	Probe      string         `json:"probe,omitempty"`
	MayCall    []string       `json:"may_call,omitempty"`
	SignIn     string         `json:"sign_in,omitempty"`
	Tools      []targets.Tool `json:"tools,omitempty"`
	Problems   []string       `json:"problems"`
	Warnings   []string       `json:"warnings,omitempty"` // these do not fail the check
}

func (c *checked) note(err error) {
	if err != nil {
		c.Problems = append(c.Problems, err.Error())
	}
}

func (a *app) check(ctx context.Context) error {
	a.docsOnly = true // it is run before an upgrade, while the older release still serves
	cfg, st, k, err := a.open(ctx)
	if err != nil {
		return err
	}
	verifier, err := keys.Verifier(cfg, k)
	if err != nil {
		return err
	}
	set, err := quietAgents(cfg, st, k)
	if err != nil {
		return err
	}

	engine, policyErr := policy.Load(protocol.PolicyOptions(cfg))

	var results []*checked
	var group errgroup.Group
	group.SetLimit(64)
	run := func(c *checked, check func(*checked)) {
		results = append(results, c)
		group.Go(func() error { check(c); return nil })
	}
	for _, agent := range set.All() {
		run(&checked{Kind: agent.Kind(), Name: agent.Name, URL: agent.URL, Mode: agent.Mode, Capture: agent.Capture, MayCall: agent.MayCall}, func(c *checked) {
			c.Warnings = warnings(set, agent)
			c.agent(ctx, cfg, agent)
		})
	}
	for _, issuer := range cfg.Issuers {
		run(&checked{Kind: "issuer", Name: issuer.URL}, func(c *checked) {
			c.note(verifier.Check(ctx, issuer.URL))
			c.signIn(ctx, cfg, mayHold(cfg, engine))
		})
	}
	run(&checked{Kind: "policies", Name: cmp.Or(cfg.Policies, "built-in")}, func(c *checked) { c.note(policyErr) })
	if cfg.DraftPolicies != "" {
		run(&checked{Kind: "draft_policies", Name: cfg.DraftPolicies}, func(c *checked) {
			_, err := policy.Load(protocol.DraftOptions(cfg))
			c.note(err)
		})
	}
	_ = group.Wait() // no check returns an error: each puts its problems in its own result

	for _, c := range results {
		if len(c.Problems) > 0 {
			err = errFailed
		}
		if !a.json {
			a.printChecked(c)
		} else if err := a.emit(c); err != nil {
			return err
		}
	}
	return err
}

// mayHold reports whether a call could ever be held. engine is nil if the policies did not load.
func mayHold(cfg *config.Config, engine *policy.Engine) bool {
	return engine != nil && engine.Holds() || slices.ContainsFunc(cfg.Names(), func(name string) bool { return cfg.Agents[name].SideEffects })
}

// signIn checks that the users of the issuer c can sign in to decide their holds.
func (c *checked) signIn(ctx context.Context, cfg *config.Config, mayHold bool) {
	switch {
	case confirm.CanSignIn(cfg, c.Name):
		redirectURI, err := confirm.CheckSignIn(ctx, cfg, c.Name)
		c.SignIn = "its client must allow the redirect URI " + redirectURI
		c.note(err)
	case mayHold:
		c.Warnings = append(c.Warnings, "its users cannot sign in, so the link to a hold is of no use to them, and only operators "+
			"or a front end with `confirms` can decide: set `approvals.sign_in`")
	}
}

const shortKey = 16

// warnings name what is allowed, but weaker than the operator may think.
func warnings(set *targets.Set, agent *targets.Agent) (found []string) {
	if key := agent.Identity.APIKey; key != "" && len(key) < shortKey {
		found = append(found, fmt.Sprintf("its api_key has fewer than %d characters, and could be guessed: make one with 'openssl rand -hex 16'", shortKey))
	}
	if agent.MCP != nil && agent.MCP.Unconfined {
		found = append(found, "it is unconfined, so its program can read hopguard's keys: give it a `user` of its own")
	}
	if agent.Observed() {
		found = append(found, "it is only observed: "+whileObserved(agent.Agent))
	}
	if !agent.Anonymous {
		return found
	}
	for _, caller := range set.Callers(agent) {
		if caller.Identity.Listener == "" {
			found = append(found, fmt.Sprintf("it is anonymous, so a call from %s with no credential and no baggage passes as a stranger's, "+
				"and the reply is not fenced. So %[1]s counts as always tainted by it: give %[1]s an `identity.listener`, or remove `anonymous`", caller.Name))
		}
	}
	return found
}

// whileObserved says what `mode: observe` switches off for a target.
func whileObserved(target *config.Agent) string {
	waived := "may_call, scopes or policy"
	if target.UsesOwnCredential() {
		waived = "may_call or policy"
	}
	return "no call to it is held, or refused for " + waived + ", and its text is not cleaned or fenced"
}

func (c *checked) agent(ctx context.Context, cfg *config.Config, agent *targets.Agent) {
	if agent.URL == "" {
		c.Card = targets.CallerOnly
		return
	}
	c.Credential = agent.Credential.Mode
	switch agent.Credential.Mode {
	case config.Forward:
		c.Credential += " (the caller's own token, not narrowed)"
	case config.Exchange:
		_, err := keys.Exchanger(cfg, agent.Agent)
		c.note(err)
	}
	agent.Refresh(ctx)
	status := agent.Status()
	c.Card, c.Signed = status.State, status.Signed
	if status.Cause != "" {
		c.Problems = append(c.Problems, status.Cause)
	}
	if status.Proposed != "" {
		c.Problems = append(c.Problems, fmt.Sprintf("the card has changed: see `hopguard card diff %s`, then `hopguard card accept %[1]s`", agent.Name))
	}
	if card := agent.Card(); card != nil {
		c.Callers = card.Describe()
		c.Problems = append(c.Problems, card.Warnings...)
		c.Tools = card.Tools()
		if agent.MCP == nil { // a server has just been asked for its tools
			c.probe(ctx, cfg, agent)
		}
	}
}

func (c *checked) probe(ctx context.Context, cfg *config.Config, agent *targets.Agent) {
	err, advice := agent.Probe(ctx), agent.Card().Advise()
	switch {
	case err == nil:
		c.Probe = "the agent takes its credential"
	case errors.Is(err, targets.ErrInconclusive):
		c.Probe = err.Error()
	case !errors.Is(err, targets.ErrRejected):
		c.note(fmt.Errorf("probing the agent: %w", err))
	case agent.Credential.Mode != config.Minted:
		c.note(fmt.Errorf("%w: check the values under `credential`", err))
	case advice.NeedsKeys && !serving(cfg):
		c.Probe = "the agent verifies hopguard's tokens, so check again while hopguard serves its keys"
	default:
		c.note(fmt.Errorf("%w: %s", err, agent.WithFile(advice.String())))
	}
}

func serving(cfg *config.Config) bool {
	conn, err := net.DialTimeout("tcp", cfg.Listen, time.Second)
	return err == nil && conn.Close() == nil
}

func (a *app) printChecked(c *checked) {
	status := "ok"
	if len(c.Problems) > 0 {
		status = "fail"
	}
	fmt.Fprintf(a.stdout, "%-4s  %s %s\n", status, c.Kind, termtext.Safe(c.Name))
	card, mayCall := string(c.Card), strings.Join(c.MayCall, ", ")
	if c.Signed {
		card += ", signed"
	}
	if c.Kind == "agent" {
		mayCall = cmp.Or(mayCall, "nobody")
	}
	rows := [][2]string{{"url", c.URL}, {"card", card}, {"callers need", c.Callers}, {"credential", c.Credential}, {"probe", c.Probe}, {"may call", mayCall}, {"sign-in", c.SignIn}}
	if c.Capture {
		rows = append(rows, [2]string{"capture", "its requests are kept, for `audit show --content`"})
	}
	for _, tool := range c.Tools {
		rows = append(rows, [2]string{"tool", tool.Name + ": " + tool.Describe()})
	}
	for _, problem := range c.Problems {
		if c.Kind == "agent" || c.Kind == "server" { // indented, so that text from a card cannot pass for a line of our own
			rows = append(rows, [2]string{"problem", problem})
			continue
		}
		for line := range strings.SplitSeq(problem, "\n") {
			rows = append(rows, [2]string{"problem", line})
		}
	}
	for _, warning := range c.Warnings {
		rows = append(rows, [2]string{"warning", warning})
	}
	for _, row := range slices.DeleteFunc(rows, func(row [2]string) bool { return row[1] == "" }) {
		fmt.Fprintf(a.stdout, "        %-13s %s\n", row[0], termtext.Safe(row[1]))
	}
}
