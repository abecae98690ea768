package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol"
	"github.com/hopguard/hopguard/internal/termtext"
	"github.com/hopguard/hopguard/policy"
)

func replayCommand(a *app) *cobra.Command {
	var since string
	cmd := &cobra.Command{
		Use:   "replay DIR",
		Short: "Run recorded calls against a draft, and list those that would change",
		Long: `Run recorded calls against a draft policy, and list those whose decision or
scopes would change. The log holds no message text, and only the claims that
the policy of the time read: rules that need more are named, and not judged.
If that is all of them, the exit status is 1.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			start, err := parseMoment("--since", since)
			if err != nil {
				return err
			}
			return a.replay(cmd.Context(), args[0], start)
		},
	}
	cmd.Flags().StringVar(&since, "since", "24h", "from this `time`: an age (90m, 7d), a date or an RFC 3339 time")
	return cmd
}

func (a *app) replay(ctx context.Context, dir string, since time.Time) error {
	cfg, st, k, err := a.open(ctx)
	if err != nil {
		return err
	}
	p := &replayer{known: map[string]*policy.Engine{}, unjudged: map[blindSpot]int{}}
	options := protocol.PolicyOptions(cfg)
	if inForce, err := policy.Load(options); err == nil { // if it does not load, the draft may be meant to repair it
		p.known[inForce.Digest()] = inForce
	}
	options.Path = dir
	p.draft, err = policy.Load(options)
	if err != nil {
		return err
	}
	p.known[p.draft.Digest()] = p.draft
	p.agents, err = quietAgents(cfg, st, k)
	if err != nil {
		return err
	}
	if err := p.agents.ReadPins(ctx); err != nil {
		return err
	}
	for r, err := range st.Calls(ctx, audit.Filter{Since: since}) {
		if err != nil {
			return err
		}
		if change := p.judge(ctx, r); change != nil {
			if err := a.printChange(change); err != nil {
				return err
			}
		}
	}
	if a.json {
		p.summarize(a.stderr) // standard output stays a list of calls
	} else {
		p.summarize(a.stdout)
	}
	if p.replayed == 0 {
		return errors.New("there is no call to replay, so no rule was judged\nhint: give an earlier --since")
	}
	if !p.judgedAny() {
		return fmt.Errorf("none of the rules in %s could be judged: they read what the record lacks\nhint: set `draft_policies: %[1]s` to try them on live calls, and then run 'hopguard audit list --draft'", dir)
	}
	return nil
}

func (a *app) printChange(c *replayChange) error {
	if a.json {
		return a.emit(c)
	}
	what := c.Was + " -> " + c.Decision
	if c.Was == c.Decision {
		what = "scopes"
		for _, scope := range c.Lost {
			what += " -" + scope
		}
		for _, scope := range c.Gained {
			what += " +" + scope
		}
	}
	_, err := fmt.Fprintln(a.stdout, termtext.Safe(fmt.Sprintf("%s  %s  %s -> %s  %s  %s",
		c.Call, c.Subject, cmp.Or(c.Caller, "client"), config.ToolRef(c.Agent, c.Tool), c.Operation, what)))
	if c.Error != "" {
		fmt.Fprintln(a.stdout, " ", termtext.Safe(c.Error))
	}
	a.printFired(c.Rules)
	return err
}

func (p *replayer) summarize(w io.Writer) {
	fmt.Fprintf(w, "%d replayed, %d would change", p.replayed, p.changed)
	if p.unknown > 0 {
		fmt.Fprintf(w, ", %d refused or held that a rule below may still stop", p.unknown)
	}
	fmt.Fprintln(w)
	for _, spot := range slices.SortedFunc(maps.Keys(p.unjudged), func(a, b blindSpot) int {
		return cmp.Or(cmp.Compare(a.rule.File, b.rule.File), a.rule.Line-b.rule.Line, cmp.Compare(a.needs, b.needs))
	}) {
		fmt.Fprintf(w, "not judged: %s:%d  %s reads %s, which is not on record for %d of the calls\n",
			spot.rule.File, spot.rule.Line, spot.rule.Name, spot.needs, p.unjudged[spot])
	}
}
