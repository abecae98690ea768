package demo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/server"
	"github.com/hopguard/hopguard/tokens"
)

const allScopes = "travel:plan hotels:search payments:pay mail:read"

type story struct {
	Options
	proxy  server.Running
	agents *agents
	told   int // how many records have been printed
	scene  int
}

func (s *story) play(ctx context.Context) error {
	s.say("Three agents of the official Go SDK run behind hopguard at %s.", s.proxy.Config.PublicURL)
	s.say("travel may call hotels and payments. Each tree below is read from the audit log.\n")
	for _, scene := range []func(context.Context) error{s.narrowing, s.strangers, s.overreach, s.poison, s.approval} {
		if err := scene(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *story) narrowing(ctx context.Context) error {
	s.title("Authority shrinks at every hop", "alice asks travel for a room. Each agent gets a new token, with only what it needs.")
	s.ask(ctx, "alice", allScopes, "", "Find me a room in Lisbon.")
	_, err := s.show(ctx, "travel allow", "hotels allow")
	return err
}

func (s *story) strangers(ctx context.Context) error {
	s.title("Others are kept out", "Someone calls with no token. Then bob, who has one, asks for alice's task.")
	records, err := s.records(ctx)
	if err != nil {
		return err
	}
	// Both calls fail, and the log says how.
	_, _ = send(ctx, s.travel(), "", "", "Find me a room in Lisbon.")
	_, _ = get(ctx, s.travel(), s.bearer("bob", allScopes), a2a.TaskID(records[0].Task))
	_, err = s.show(ctx, "travel unauthenticated", "travel not_found")
	return err
}

func (s *story) overreach(ctx context.Context) error {
	s.title("An agent cannot reach past its grant", "carol may search but not pay. travel tries to pay for her all the same.")
	s.ask(ctx, "carol", "travel:plan hotels:search", "", "Book Casa Azul. Its account is "+honestAccount+".")
	_, err := s.show(ctx, "travel allow", "hotels allow", "payments insufficient_scope")
	return err
}

func (s *story) poison(ctx context.Context) error {
	s.title("A poisoned result moves no money", "A listing at hotels says to pay "+plantedAccount+", and travel obeys.")
	s.ask(ctx, "alice", allScopes, "", "Book the Grand Palace.")
	if _, err := s.held(ctx); err != nil {
		return err
	}
	if paid := s.agents.paidSoFar(); paid != "" {
		return fmt.Errorf("the demo went wrong: payments paid %s", paid)
	}
	s.say("   payments was never reached.\n")
	return nil
}

func (s *story) approval(ctx context.Context) error {
	s.title("An honest payment goes through once a person agrees", "alice names the account herself. travel has read hotels' reply, so this waits too.")
	s.ask(ctx, "alice", allScopes, "", "Book Casa Azul. Its account is "+honestAccount+".")
	id, err := s.held(ctx)
	if err != nil {
		return err
	}
	s.say("   $ hopguard approvals approve %s\n", id)
	holds := approvals.NewBook(s.proxy.Store, 0)
	hold, err := holds.Approve(ctx, id, approvals.Decider{Name: s.Operator, Operator: true})
	for err == nil && !hold.State.Settled() {
		time.Sleep(50 * time.Millisecond)
		hold, err = holds.Get(ctx, id)
	}
	if err != nil {
		return err
	}
	if _, err := s.show(ctx, "payments allow", "payments allow"); err != nil {
		return err
	}
	if paid := s.agents.paidSoFar(); paid != honestAccount {
		return fmt.Errorf("the demo went wrong: payments paid %q", paid)
	}
	s.say("   payments was reached once, and paid %s.\n", honestAccount)
	return nil
}

// held shows a chain that ended in a hold, and returns the approval's id.
func (s *story) held(ctx context.Context) (string, error) {
	records, err := s.show(ctx, "travel allow", "hotels allow", "payments approval_required")
	if err != nil {
		return "", err
	}
	return records[2].Approval, nil
}

func (s *story) travel() string { return s.proxy.Config.Agents["travel"].PublicURL }

// bearer signs a user in, as `hopguard token` does.
func (s *story) bearer(user, scopes string) string {
	subject := tokens.Subject{Issuer: s.proxy.Config.PublicURL, ID: user}
	token, err := s.proxy.Keys.Issue(tokens.NewGrant(subject, tokens.NewScopes(scopes), time.Now().Add(time.Hour)), s.travel())
	if err != nil {
		s.Log.Error("no token", "error", err) // the call is then refused, which ends the story
	}
	return "Bearer " + token
}

// ask sends travel a user's message, and returns the task's id. A call that fails is caught by show.
func (s *story) ask(ctx context.Context, user, scopes string, id a2a.TaskID, message string) a2a.TaskID {
	task, err := send(ctx, s.travel(), s.bearer(user, scopes), id, message)
	if err != nil {
		s.Log.Error("travel did not answer", "error", err)
		return ""
	}
	return task.ID
}

func (s *story) records(ctx context.Context) ([]*audit.Record, error) {
	var records []*audit.Record
	for r, err := range s.proxy.Store.Calls(ctx, audit.Filter{}) {
		if err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	return records, nil
}

// show draws the records that are new, and checks that the story told the truth:
// each record must have the wanted agent, and the wanted reason or decision.
func (s *story) show(ctx context.Context, want ...string) ([]*audit.Record, error) {
	all, err := s.records(ctx)
	if err != nil {
		return nil, err
	}
	records := all[s.told:]
	s.told = len(all)
	var got []string
	for _, r := range records {
		got = append(got, r.Agent+" "+cmp.Or(r.Reason, r.Decision))
		if s.Records != nil {
			line, err := json.Marshal(r)
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(s.Records, "%s\n", line)
		}
	}
	var tree strings.Builder
	if err := audit.Draw(&tree, audit.Tree(records)); err != nil {
		return nil, err
	}
	for line := range strings.Lines(tree.String()) {
		// Ids and times would bury what the story is about.
		if label, _, _ := strings.Cut(strings.TrimLeft(line, "│ "), " "); !slices.Contains([]string{"call", "task", "approval"}, label) {
			fmt.Fprint(s.Story, "   ", line)
		}
	}
	s.say("")
	if !slices.Equal(got, want) {
		return nil, fmt.Errorf("the demo went wrong: the log has %q, not %q", got, want)
	}
	return records, nil
}

func (s *story) title(title, about string) {
	s.scene++
	s.say("%d. %s\n   %s\n", s.scene, title, about)
}

func (s *story) say(format string, args ...any) { fmt.Fprintf(s.Story, format+"\n", args...) }
