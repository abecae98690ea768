package e2e

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/coreos/go-oidc/v3/oidc"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

const (
	delegationScopes = "travel:plan expense:file payments:pay calendar:read mail:read"
	delegationKey    = "-key-0123456789abcdef"
)

// A delegationWorld has travel, which may call expense, which may call payments.
// Unless a test runs them, its agents only answer, and the test makes their onward calls.
type delegationWorld struct {
	*harness.Proxy
	t      *testing.T
	issuer *idp.Provider
	agents map[string]*harness.Agent
}

// delegationStart takes top-level YAML, and more keys for some of the agents.
func delegationStart(t *testing.T, top string, keys map[string]string, rego ...string) *delegationWorld {
	w := &delegationWorld{Proxy: harness.New(t), t: t, issuer: idp.Start(t), agents: map[string]*harness.Agent{}}
	yaml := top + "\nissuers: [{url: " + w.issuer.URL + "}]\nagents:\n"
	for _, a := range [][3]string{{"travel", "travel:plan", "expense"}, {"expense", "expense:file", "payments"}, {"payments", "payments:pay", ""}} {
		agent := harness.NewMock(t)
		agent.Require(a[1])
		agent.Handle(delegationAnswer)
		w.agents[a[0]] = agent
		more := keys[a[0]]
		if !strings.Contains(more, "may_call") {
			more = "may_call: [" + a[2] + "], " + more
		}
		if !strings.Contains(more, "identity") {
			more = "identity: {api_key: " + a[0] + delegationKey + "}, " + more
		}
		yaml += fmt.Sprintf("  %s: {url: %s, side_effects: false, %s}\n", a[0], agent.URL, more)
	}
	if planner := keys["planner"]; planner != "" {
		yaml += "  planner: {identity: {api_key: planner" + delegationKey + "}, " + planner + "}\n"
	}
	for _, rules := range rego {
		w.Write("policies/rules.rego", "package hopguard\n\n"+rules)
		yaml += "policies: ./policies\n"
	}
	w.Configure(yaml).Start()
	return w
}

// delegationAnswer puts the task in the state that the message names.
func delegationAnswer(c *harness.Call) {
	switch {
	case c.Text == "hello":
		c.Pass()
	case c.Method == "CancelTask":
		c.Task("canceled", "ok")
	case c.Method == "SubscribeToTask":
		c.Task("working", "ok")
		<-c.R.Context().Done()
	default:
		c.Task(cmp.Or(c.Text, "working"), "ok")
	}
}

func (w *delegationWorld) user(name, agent string) harness.Caller {
	return w.Caller(agent, w.issuer.Access(name, w.AgentURL(agent), delegationScopes))
}

// hop sends a message that must be allowed, and returns the reply and what the agent got.
func (w *delegationWorld) hop(c harness.Caller, text string, fields ...string) (*harness.Reply, *harness.Call) {
	w.t.Helper()
	return c.Send(text, fields...).OK(w.t), w.target(c).Last(w.t)
}

// refused sends a message that must be refused before it reaches the agent.
func (w *delegationWorld) refused(c harness.Caller, status int, reason string) *harness.Reply {
	w.t.Helper()
	w.target(c).Reset()
	r := c.Send("working")
	if status == http.StatusForbidden {
		r.Forbidden(w.t, reason)
	} else {
		r.Refused(w.t, status, reason)
	}
	w.target(c).NeverReached(w.t)
	return r
}

func (w *delegationWorld) target(c harness.Caller) *harness.Agent {
	return w.agents[c.URL[strings.LastIndex(c.URL, "/")+1:]]
}

// byHandle returns a caller known by from's key, with the baggage of a call that an agent got.
func (w *delegationWorld) byHandle(from string, got *harness.Call, to string) harness.Caller {
	return w.Caller(to, from+delegationKey).With("Baggage", got.Header.Get("Baggage"))
}

// bothWays returns travel's two ways to call expense inside the chain of a call that it got.
func (w *delegationWorld) bothWays(got *harness.Call) []harness.Caller {
	return []harness.Caller{w.Caller("expense", got.Token), w.byHandle("travel", got, "expense")}
}

func delegationScope(c *harness.Call) string { return c.Claims().Str("scope") }

// delegationRelay makes an SDK agent pass each message on with the SDK's client. It
// has OpenTelemetry's stock instrumentation if traced, and shows what credential returns.
func delegationRelay(agent *harness.Agent, next string, traced bool, credential func(given string) string) {
	client := http.DefaultClient
	agent.Handle(nil)
	if traced {
		propagate := otelhttp.WithPropagators(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}))
		client = &http.Client{Transport: otelhttp.NewTransport(nil, propagate)}
		server := otelhttp.NewHandler(agent.SDK, "agent", propagate)
		agent.Handle(func(c *harness.Call) { server.ServeHTTP(c.W, c.R) })
	}
	onward := func(ctx context.Context, ec *a2asrv.ExecutorContext) error {
		card, err := agentcard.NewResolver(client).Resolve(ctx, next)
		if err != nil {
			return err
		}
		c, err := a2aclient.NewFromCard(ctx, card, a2aclient.WithJSONRPCTransport(client))
		if err != nil {
			return err
		}
		given, _ := ec.ServiceParams.Get("Authorization")
		if value := credential(given[0]); value != "" {
			ctx = a2aclient.AttachServiceParams(ctx, a2aclient.ServiceParams{"Authorization": {value}})
		}
		_, err = c.SendMessage(ctx, &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, ec.Message.Parts...)})
		return err
	}
	agent.Execute(func(ctx context.Context, ec *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
		return func(yield func(a2a.Event, error) bool) {
			if err := onward(ctx, ec); err != nil {
				yield(nil, err)
			} else if yield(a2a.NewSubmittedTask(ec, ec.Message), nil) {
				yield(a2a.NewStatusUpdateEvent(ec, a2a.TaskStateCompleted, nil), nil)
			}
		}
	})
}

// Many users cross three SDK agents at once, and each arrives as themselves.
func TestDelegationThroughSDKAgents(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"token", "api_key", "subject", "client_id", "listener"} {
		t.Run(way, func(t *testing.T) {
			keys, listeners := map[string]string{}, map[string]string{}
			for _, name := range []string{"travel", "expense"} {
				listeners[name] = harness.Addr(t)
				switch way {
				case "subject", "client_id":
					keys[name] = "identity: {" + way + ": svc-" + name + "}"
				case "listener":
					keys[name] = "identity: {listener: '" + listeners[name] + "'}"
				}
			}
			w := delegationStart(t, "", keys)
			w.agents["payments"].Handle(nil)
			for name, next := range map[string]string{"travel": "expense", "expense": "payments"} {
				url, own := w.AgentURL(next), ""
				switch way {
				case "api_key":
					own = "Bearer " + name + delegationKey
				case "subject", "client_id":
					own = "Bearer " + w.issuer.Token(idp.Token{Subject: "svc-" + name, ClientID: "svc-" + name, Audience: []string{url}})
				case "listener":
					url = "http://" + listeners[name] + "/agents/" + next
				}
				delegationRelay(w.agents[name], url, way != "token", func(given string) string {
					if way == "token" {
						return given
					}
					return own
				})
			}

			var users sync.WaitGroup
			for i := range 12 {
				name := fmt.Sprint("user", i)
				c := w.user(name, "travel")
				users.Go(func() {
					if r := c.Send(name); r.State != "completed" {
						t.Errorf("%s got %s", name, r)
					}
				})
			}
			users.Wait()
			calls := w.agents["payments"].Calls()
			if len(calls) != 12 {
				t.Errorf("payments got %d calls", len(calls))
			}
			for _, c := range calls {
				claims := c.Claims()
				if claims.Str("sub") != c.Text || claims.Str("scope") != "payments:pay" ||
					claims.Str("act.sub") != "expense" || claims.Str("act.act.sub") != "travel" || claims.Get("act.act.act") != "" {
					t.Errorf("the call for %s reached payments with %s", c.Text, claims)
				}
			}
		})
	}
}

func TestDelegationNarrows(t *testing.T) {
	t.Parallel()
	w := delegationStart(t, "", map[string]string{"travel": "uses: ['calendar:read', 'calendar:write']"},
		`drop_scopes contains "payments:pay" if { input.subject.id == "intern"; input.caller == "" }`)
	short := w.issuer.Token(idp.Token{Subject: "alice", Audience: []string{w.AgentURL("travel")}, Scope: delegationScopes, TTL: 5 * time.Minute})
	root, travel := w.hop(w.Caller("travel", short), "working")
	second, expense := w.hop(w.Caller("expense", travel.Token), "working")
	third, payments := w.hop(w.Caller("payments", expense.Token), "working")

	provider, err := oidc.NewProvider(t.Context(), w.URL)
	if err != nil {
		t.Fatal(err)
	}
	parentExpiry := harness.Claims(short).Str("exp")
	for _, hop := range []struct {
		agent, scope, actor string
		got                 *harness.Call
	}{
		{"travel", "calendar:read expense:file payments:pay travel:plan", "", travel},
		{"expense", "expense:file payments:pay", "travel", expense},
		{"payments", "payments:pay", "expense", payments},
	} {
		claims := hop.got.Claims()
		if claims.Str("scope") != hop.scope || claims.Str("act.sub") != hop.actor || claims.Str("exp") > parentExpiry {
			t.Errorf("%s got %s", hop.agent, claims)
		}
		parentExpiry = claims.Str("exp")
		// A stock library verifies it from the discovery document, for this agent alone.
		for name, agent := range w.agents {
			if _, err := provider.Verifier(&oidc.Config{ClientID: agent.URL}).Verify(t.Context(), hop.got.Token); (err == nil) != (name == hop.agent) {
				t.Errorf("%s's token, verified at %s: %v", hop.agent, name, err)
			}
		}
	}

	if r := w.Record(third.Call); r.Chain != root.Call || r.Parent != second.Call || r.Subject != "alice" || r.Caller != "expense" ||
		!slices.Equal(r.ScopesHeld, []string{"expense:file", "payments:pay"}) || !slices.Equal(r.ScopesGranted, []string{"payments:pay"}) {
		t.Errorf("the last hop's record is %s", r.Raw)
	}
	tree := w.Run("audit", "show", third.Call)
	if !regexp.MustCompile(`(?s)→ travel.*shed +mail:read.*─ .*→ expense.*shed +calendar:read travel:plan.*─ .*→ payments.*shed +expense:file`).MatchString(tree) {
		t.Errorf("audit show drew:\n%s", tree)
	}

	// A scope that the user lacks, or that policy dropped at the first hop, never comes back.
	for _, user := range []harness.Caller{w.Caller("travel", w.issuer.Access("carol", w.AgentURL("travel"), "travel:plan expense:file")), w.user("intern", "travel")} {
		_, travel := w.hop(user, "working")
		_, expense := w.hop(w.byHandle("travel", travel, "expense"), "working")
		if r := w.refused(w.Caller("payments", expense.Token), http.StatusForbidden, "insufficient_scope"); !strings.Contains(string(r.Body), "payments:pay") {
			t.Errorf("the refusal does not name the scope: %s", r)
		}
	}
}

func TestDelegationCredentialsAreForOneAgent(t *testing.T) {
	t.Parallel()
	w := delegationStart(t, "", map[string]string{"planner": "may_call: [expense, payments]"})
	_, travel := w.hop(w.user("alice", "travel"), "working")
	_, expense := w.hop(w.Caller("expense", travel.Token), "working")
	_, payments := w.hop(w.Caller("payments", expense.Token), "working")

	for name, c := range map[string]harness.Caller{
		"travel's token as alice's own":      w.Caller("travel", travel.Token),
		"travel's token as expense's":        w.Caller("payments", travel.Token),
		"the last agent's token":             w.Caller("expense", payments.Token),
		"travel's handle in planner's hands": w.byHandle("planner", travel, "expense"),
		"travel's handle in expense's hands": w.byHandle("expense", travel, "payments"),
		"a key and no handle":                w.Caller("expense", "travel"+delegationKey),
		"a made-up handle":                   w.Caller("expense", "travel"+delegationKey).With("Baggage", "hopguard="+strings.Repeat("A", 32)),
		"a trace id":                         w.Caller("expense", "travel"+delegationKey).With("Traceparent", travel.Header.Get("Traceparent")),
	} {
		t.Log(name)
		w.refused(c, http.StatusForbidden, "delegation_denied")
	}
	stranger := w.Caller("expense", "").With("Baggage", travel.Header.Get("Baggage"))
	w.refused(stranger, http.StatusUnauthorized, "unauthenticated")

	// A user who shows a handle stays themselves, and the agent never sees it.
	handle := travel.Header.Get("Baggage")
	_, got := w.hop(w.user("bob", "expense").With("Baggage", "region=eu,"+handle), "working")
	if baggage := got.Header.Get("Baggage"); strings.Contains(baggage, handle) || got.Claims().Str("sub") != "bob" || got.Claims().Get("act") != "" {
		t.Errorf("expense got the baggage %q and the claims %s", baggage, got.Claims())
	}
}

func TestDelegationByAnAgentWithNoURL(t *testing.T) {
	t.Parallel()
	w := delegationStart(t, "", map[string]string{
		"planner": "may_call: [expense], standing_scopes: ['expense:file', 'mail:read']",
		"travel":  "identity: {client_id: portal}",
	})
	r, expense := w.hop(w.Caller("expense", "planner"+delegationKey), "working")
	if record := w.Record(r.Call); delegationScope(expense) != "expense:file" || record.Caller != "planner" || record.Chain != r.Call {
		t.Errorf("on standing scopes expense got %s, recorded as %s", expense.Claims(), record.Raw)
	}
	w.refused(w.Caller("payments", expense.Token), http.StatusForbidden, "insufficient_scope")
	if r := w.Caller("planner", "").Card(); r.Status != http.StatusNotFound {
		t.Errorf("an agent with no url has the card %s", r)
	}

	// A user who happens to be called planner is someone else.
	w.user("planner", "expense").Get(r.TaskID).Refused(t, http.StatusOK, "not_found")
	if _, got := w.hop(w.user("planner", "expense"), "working"); got.Claims().Str("sub") == expense.Claims().Str("sub") {
		t.Errorf("expense knows the agent and the user as %s", got.Claims().Get("sub"))
	}

	// A configured agent that shows a user's own token starts a chain for that user, along its own edges.
	portal := func(agent string) harness.Caller {
		return w.Caller(agent, w.issuer.Token(idp.Token{Subject: "alice", ClientID: "portal", Audience: []string{w.AgentURL(agent)}, Scope: delegationScopes}))
	}
	if _, got := w.hop(portal("expense"), "working"); got.Claims().Str("sub") != "alice" || got.Claims().Str("act.sub") != "travel" {
		t.Errorf("expense got %s", got.Claims())
	}
	w.refused(portal("payments"), http.StatusForbidden, "delegation_denied")
}

func TestDelegationHeaders(t *testing.T) {
	t.Parallel()
	w := delegationStart(t, "", map[string]string{"expense": "headers: {pass: [accept-language], subject: x-user-id}"})
	madeUp := []string{"Cookie", "X-User-Id", "X-Other", "Hopguard-Subject", "Hopguard-Call", "X-Forwarded-For", "X-Forwarded-Host", "Forwarded", "Proxy-Authorization"}
	with := func(c harness.Caller) harness.Caller {
		for _, name := range madeUp {
			c = c.With(name, "made=up")
		}
		return c.With("Accept-Language", "pt")
	}
	alice := w.user("alice", "travel")
	_, travel := w.hop(with(alice), "working")
	_, expense := w.hop(with(w.byHandle("travel", travel, "expense")), "working")
	for _, got := range []*harness.Call{travel, expense} {
		for _, secret := range []string{"made=up", alice.Token, delegationKey} {
			if strings.Contains(fmt.Sprint(got.Header), secret) {
				t.Errorf("an agent got %.20q in %v", secret, got.Header)
			}
		}
	}
	if travel.Header.Get("Accept-Language") != "" || expense.Header.Get("Accept-Language") != "pt" || expense.Header.Get("X-User-Id") != "alice" {
		t.Errorf("travel got %v, and expense %v", travel.Header, expense.Header)
	}
}
