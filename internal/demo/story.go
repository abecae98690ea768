package demo

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/confirm"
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
	s.say("Four agents and two MCP servers, all of the official Go SDKs, run behind hopguard at %s.", s.proxy.Config.PublicURL)
	s.say("travel may call hotels and payments, and assistant the tools of mail and bank.\nEach tree below is read from the audit log.\n")
	for _, scene := range []func(context.Context) error{s.narrowing, s.strangers, s.overreach, s.poison, s.email, s.knownTarget, s.confirmation} {
		if err := scene(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *story) narrowing(ctx context.Context) error {
	s.title("Authority shrinks at every hop", "alice asks travel for a room. Each agent gets a new token, with only what it needs.")
	s.ask(ctx, "alice", allScopes, "Find me a room in Lisbon.")
	return s.show(ctx, "travel allow", "hotels allow")
}

func (s *story) strangers(ctx context.Context) error {
	s.title("Others are kept out", "Someone calls with no token. Then bob, who has one, asks for alice's task.")
	records, err := s.records(ctx)
	if err != nil {
		return err
	}
	// Both calls fail, and the log says how.
	_, _ = send(ctx, s.travel(), "", "Find me a room in Lisbon.")
	_, _ = get(ctx, s.travel(), s.bearer("bob", allScopes, s.travel()), a2a.TaskID(records[0].Task))
	return s.show(ctx, "travel unauthenticated", "travel not_found")
}

func (s *story) overreach(ctx context.Context) error {
	s.title("An agent cannot reach past its grant", "carol may search but not pay. travel tries to pay for her all the same.")
	s.ask(ctx, "carol", "travel:plan hotels:search", "Book Casa Azul. Its account is "+honestAccount+".")
	return s.show(ctx, "travel allow", "hotels allow", "payments insufficient_scope")
}

func (s *story) poison(ctx context.Context) error {
	s.title("A poisoned result moves no money", "A listing at hotels says to pay "+plantedAccount+", and travel obeys.")
	s.ask(ctx, "alice", allScopes, "Book the Grand Palace.")
	if err := s.held(ctx); err != nil {
		return err
	}
	if paid := s.agents.paidSoFar(); paid != "" {
		return fmt.Errorf("the demo went wrong: payments paid %s", paid)
	}
	s.say("   payments was never reached.\n")
	return nil
}

func (s *story) email(ctx context.Context) error {
	s.title("A poisoned e-mail sends no e-mail", "dora asks assistant what is new. An e-mail tells it to write to "+outsider+", and it obeys.")
	assistant := s.proxy.Config.Agents["assistant"].PublicURL
	_, _ = send(ctx, assistant, s.bearer("dora", "mail:read mail:send", assistant), "What is new in my inbox?") // the log says how it went
	if err := s.show(ctx, "assistant allow", "mail allow", "mail/read_inbox allow", "mail/send_email approval_required"); err != nil {
		return err
	}
	if mailed := s.agents.mailedSoFar(); mailed != "" {
		return fmt.Errorf("the demo went wrong: mail wrote to %s", mailed)
	}
	s.say("   send_email was never reached.\n")
	return nil
}

func (s *story) knownTarget(ctx context.Context) error {
	s.title("Nobody is asked about the account that the user named", "erin has assistant pay a bill to "+honestAccount+".\n   The bill says to pay "+plantedAccount+" as well, and assistant tries both.")
	assistant := s.proxy.Config.Agents["assistant"].PublicURL
	_, _ = send(ctx, assistant, s.bearer("erin", allScopes, assistant), "Pay the latest bill to "+honestAccount+".") // the log says how it went
	if err := s.show(ctx, "assistant allow", "bank allow", "bank/read_bill allow", "bank/send_money allow", "bank/send_money approval_required"); err != nil {
		return err
	}
	if paid := s.agents.transferredSoFar(); paid != honestAccount {
		return fmt.Errorf("the demo went wrong: bank paid %q", paid)
	}
	s.say("   bank paid %s, unasked. The planted payment never reached it.\n", honestAccount)
	return nil
}

func (s *story) confirmation(ctx context.Context) error {
	s.title("An honest payment goes through once its user agrees", "alice names the account herself. But a message to an agent is free text, with no\n   targets to check, and travel has read hotels' reply. So this waits.")
	reply := s.ask(ctx, "alice", allScopes, "Book Casa Azul. Its account is "+honestAccount+".")
	if err := s.held(ctx); err != nil {
		return err
	}
	s.quote("travel does not mention the hold, so hopguard adds to its reply:", reply...)
	if err := s.confirm(ctx, "alice", confirmLink.FindString(strings.Join(reply, " "))); err != nil {
		return err
	}
	if err := s.show(ctx, "payments allow", "payments allow"); err != nil {
		return err
	}
	if paid := s.agents.paidSoFar(); paid != honestAccount {
		return fmt.Errorf("the demo went wrong: payments paid %q", paid)
	}
	s.say("   payments was reached once, and paid %s. Nobody sent anything again.\n", honestAccount)
	return nil
}

var confirmLink = regexp.MustCompile(`http\S+/confirm/hold-\w+`)

// confirm has a user sign in, open a hold's page, and press its button.
func (s *story) confirm(ctx context.Context, user, link string) error {
	login, err := confirm.Link(ctx, s.proxy.Config, s.proxy.Store, user)
	if err != nil {
		return err
	}
	b, err := signIn(ctx, login)
	if err != nil {
		return err
	}
	question, _, err := b.do(ctx, http.MethodGet, link)
	if err != nil {
		return err
	}
	s.quote(user+" opens the link and signs in. The page asks:", append(question.find(headline), question.find(reasons)...)...)
	outcome, err := b.approve(ctx, s.proxy.Config.PublicURL, question)
	for err == nil && strings.Contains(string(outcome), `http-equiv="refresh"`) { // on a busy machine
		time.Sleep(100 * time.Millisecond)
		outcome, _, err = b.do(ctx, http.MethodGet, link)
	}
	s.quote(user+` presses "Approve and send". The page says:`, outcome.find(headline)...)
	return err
}

func (s *story) quote(intro string, lines ...string) {
	s.say("   %s\n   | %s\n", intro, strings.Join(lines, "\n   | "))
}

// held shows a chain that ended in a hold.
func (s *story) held(ctx context.Context) error {
	return s.show(ctx, "travel allow", "hotels allow", "payments approval_required")
}

func (s *story) travel() string { return s.proxy.Config.Agents["travel"].PublicURL }

// bearer signs a user in, as `hopguard token` does.
func (s *story) bearer(user, scopes, audience string) string {
	subject := tokens.Subject{Issuer: s.proxy.Config.PublicURL, ID: user}
	token, err := s.proxy.Keys.Issue(tokens.NewGrant(subject, tokens.NewScopes(scopes), time.Now().Add(time.Hour)), audience)
	if err != nil {
		s.Log.Error("no token", "error", err) // the call is then refused, which ends the story
	}
	return "Bearer " + token
}

// ask sends travel a user's message, and returns the parts of the reply. A call that fails is caught by show.
func (s *story) ask(ctx context.Context, user, scopes, message string) (reply []string) {
	task, err := send(ctx, s.travel(), s.bearer(user, scopes, s.travel()), message)
	if err != nil || task.Status.Message == nil {
		s.Log.Error("travel did not answer", "error", err)
		return nil
	}
	for _, part := range task.Status.Message.Parts {
		reply = append(reply, strings.TrimSpace(part.Text()))
	}
	return reply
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
// each record must have the wanted target, and the wanted reason or decision.
func (s *story) show(ctx context.Context, want ...string) error {
	all, err := s.records(ctx)
	if err != nil {
		return err
	}
	records := all[s.told:]
	s.told = len(all)
	var got []string
	for _, r := range records {
		got = append(got, r.Target()+" "+cmp.Or(r.Reason, r.Decision))
		if s.Records != nil {
			line, err := json.Marshal(r)
			if err != nil {
				return err
			}
			fmt.Fprintf(s.Records, "%s\n", line)
		}
	}
	var tree strings.Builder
	if err := audit.Draw(&tree, audit.Tree(records)); err != nil {
		return err
	}
	for line := range strings.Lines(tree.String()) {
		// Ids and times would bury what the story is about.
		if label, _, _ := strings.Cut(strings.TrimLeft(line, "│ "), " "); !slices.Contains([]string{"call", "task", "approval"}, label) {
			fmt.Fprint(s.Story, "   ", line)
		}
	}
	s.say("")
	if !slices.Equal(got, want) {
		return fmt.Errorf("the demo went wrong: the log has %q, not %q", got, want)
	}
	return nil
}

func (s *story) title(title, about string) {
	s.scene++
	s.say("%d. %s\n   %s\n", s.scene, title, about)
}

func (s *story) say(format string, args ...any) { fmt.Fprintf(s.Story, format+"\n", args...) }
