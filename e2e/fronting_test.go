package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
)

// behind puts a gateway before an agent, and returns its URL. The gateway answers
// a request itself, or returns true to pass it on. The agent's card names
// loopback, which hopguard takes for the gateway.
func behind(t *testing.T, agent *harness.Agent, gateway func(http.ResponseWriter, *http.Request) bool) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if gateway(w, r) {
			agent.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// guarded is a gateway that answers 401 to every request that lacks a credential.
func guarded(good func(*http.Request) bool) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		ok := good(r)
		if !ok {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return ok
	}
}

// tokenOf accepts a bearer token of the issuer for the audience, or for any if that is empty.
func tokenOf(issuer, audience string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		provider, err := oidc.NewProvider(r.Context(), issuer)
		if err == nil {
			verifier := provider.Verifier(&oidc.Config{ClientID: audience, SkipClientIDCheck: audience == ""})
			_, err = verifier.Verify(r.Context(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		}
		return err == nil
	}
}

func headerIs(name, value string) func(*http.Request) bool {
	return func(r *http.Request) bool { return r.Header.Get(name) == value }
}

func TestCardThatNeedsTheAgentsCredential(t *testing.T) {
	t.Parallel()
	const key = "key-0123456789abcdef"
	p, issuer, agent := harness.New(t), idp.Start(t), harness.NewMock(t)
	issuer.Set(idp.Behaviour{Audience: "foundry"})
	keyed := securedAgent(t, `"k": {"type": "apiKey", "in": "header", "name": "X-API-Key"}`, `"security": [{"k": []}]`)
	client := "client_id: hopguard, client_secret: " + idp.Secret
	cases := map[string]struct {
		agent      *harness.Agent
		good       func(*http.Request) bool
		credential string
	}{
		"bearer":   {agent, headerIs("Authorization", "Bearer "+key), "mode: static, value: " + key},
		"header":   {agent, headerIs("Api-Key", key), "mode: static, header: api-key, value: " + key},
		"keyed":    {keyed, headerIs("X-API-Key", key), "mode: static, value: " + key},
		"client":   {agent, tokenOf(issuer.URL, "foundry"), "mode: client_credentials, token_url: " + issuer.URL + idp.TokenPath + ", " + client},
		"exchange": {agent, tokenOf(issuer.URL, "foundry"), "mode: exchange, audience: foundry, " + client},
		"minted":   {agent, tokenOf(p.URL, ""), "mode: minted"},
	}
	yaml := "issuers: [{url: " + issuer.URL + "}]\nagents:\n"
	for name, c := range cases {
		yaml += fmt.Sprintf("  %s: {url: %s, side_effects: false, credential: {%s}}\n", name, behind(t, c.agent, guarded(c.good)), c.credential)
	}
	p.Configure(yaml).Start()
	for name, c := range cases {
		alice := userOf(p, issuer, "alice", name, "")
		harness.Eventually(t, name+" has a card", func() bool { return alice.Card().Status == http.StatusOK })
		letIn(t, c.agent, alice)
	}
	p.Run("check")
}

func TestCardCredentialThatIsUnsafeOrMissing(t *testing.T) {
	t.Parallel()
	issuer, agent := idp.Start(t), harness.NewMock(t)
	issuer.Set(idp.Behaviour{Audience: "payments"})
	url := behind(t, agent, guarded(func(r *http.Request) bool {
		if shown := r.Header.Get("Authorization"); shown != "" {
			t.Errorf("the agent was shown %s", shown)
		}
		return false
	}))
	for credential, want := range map[string]string{
		exchangeAt("payments"):        "would also open the agent payments",
		exchangeAt("a"):               `its audience is ["payments"]`,
		"credential: {mode: forward}": "fetched for no user",
		"credential: {mode: client_credentials, client_id: c, client_secret: s}": "credential.token_url",
	} {
		p := harness.New(t).Configure(`
			issuers: [{url: ` + issuer.URL + `}]
			agents:
			  a: {url: ` + url + `, side_effects: false, ` + credential + `}
			  payments: {url: ` + agent.URL + `, side_effects: true, audience: payments}
		`)
		cardsWant(t, cardsFail(t, p, "check"), "the card needs a credential", want)
	}
}

func TestInitWritesAnEntryForAPrivateCard(t *testing.T) {
	t.Parallel()
	p := harness.New(t)
	cardsWant(t, p.Run("init", behind(t, harness.NewMock(t), guarded(headerIs("Authorization", "Bearer sesame")))), "its card needs a credential")
	written, err := os.ReadFile(filepath.Join(p.Dir, "hopguard.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	p.Write("hopguard.yaml", strings.Replace(string(written), "# credential: {mode: static", "credential: {mode: static", 1))
	p.Env = []string{"AGENT_AGENT_SECRET=sesame"}
	cardsWant(t, p.Run("check"), "the agent takes its credential")
}

func TestURLWithAQuery(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-0123456789"
	const query = "qualifier=prod&code=" + secret
	agent := harness.NewMock(t)
	agent.PatchCard(`{"description": "The prod agent. Its code is ` + secret + `.", "documentationUrl": "$URL/docs?` + query + `"}`)
	origin := behind(t, agent, func(w http.ResponseWriter, r *http.Request) bool {
		ok := strings.HasSuffix(r.URL.RawQuery, query) && len(r.URL.Query()["qualifier"]) == 1
		if !ok {
			w.WriteHeader(http.StatusBadRequest)
		}
		return ok
	})
	for _, path := range []string{"", "/", "/rpc", "/.well-known/agent-card.json"} {
		url := origin + path + "?" + query
		p := harness.New(t).Configure("agents: {a: {url: '" + url + "'}}").Start()
		alice := p.As("alice", "a")
		task := alice.Send("ask").OK(t).TaskID
		if aud := agent.Last(t).Claims().Str("aud"); aud != strings.TrimSuffix(origin+path, "/") {
			t.Errorf("the audience is %s", aud)
		}
		alice.Do(http.MethodGet, "/tasks/"+task+"?historyLength=1&qualifier=dev", "").OK(t)
		agent.Handle(func(c *harness.Call) { c.Task("completed", "prod was called as "+c.R.URL.String()) })
		echo := alice.Send("hi").OK(t)
		agent.Handle(func(*harness.Call) { panic(http.ErrAbortHandler) })
		alice.Send("hi").Refused(t, 502, "upstream_failed")
		agent.Handle(nil)

		card := string(alice.Card().OK(t).Body)
		cardsWant(t, card+string(echo.Body), "The prod agent", "prod was called")
		fresh := harness.New(t)
		shown := fmt.Sprint(card, echo.Body, p.Log(), p.Run("audit", "list", "--json"), p.Run("check"), p.Run("card", "verify", url), fresh.Run("init", "--json", url), fresh.Run("check", "--json"))
		if strings.Contains(shown, secret) {
			t.Errorf("the secret is in %s", shown)
		}
	}
	p := harness.New(t)
	p.Start("--agent", origin+"?"+query, "--listen", p.Listen, "--admin", p.Admin).As("alice", "").Send("hello").OK(t)
}

func TestURLIsTheEndpoint(t *testing.T) {
	t.Parallel()
	for _, sdk := range []harness.SDK{harness.Go1, harness.JS1} {
		agent := harness.NewAgent(t, sdk)
		p := harness.New(t)
		cardsWant(t, p.Run("init", agent.URL+"/rpc"), "the agent takes hopguard's token")
		p.Run("check")
		p.Configure("agents: {a: {url: "+agent.URL+"/rpc}}").Start().As("alice", "a").Send("hello").OK(t)
	}
}

// The gateway adds a slash, as Starlette and FastAPI do for a mounted application.
func TestEndpointThatRedirects(t *testing.T) {
	t.Parallel()
	agent := harness.NewMock(t)
	url := behind(t, agent, func(w http.ResponseWriter, r *http.Request) bool {
		switch r.URL.Path {
		case "/rpc":
			http.Redirect(w, r, "http://"+r.Host+"/rpc/", http.StatusTemporaryRedirect)
			return false
		case "/rpc/":
			r.URL.Path = "/rpc"
		}
		return true
	})
	p := harness.New(t)
	cardsWant(t, p.Run("init", url), "the agent takes hopguard's token")
	cardsWant(t, p.Run("check"), "the agent takes its credential")
	alice := p.Configure("agents: {a: {url: "+url+"}}").Start().As("alice", "a")
	agent.Reset()
	alice.Send("hello").OK(t)
	alice.Send(strings.Repeat("long ", 20_000)).OK(t)
	events := alice.Stream("SendStreamingMessage", harness.Message("hi")).Rest()
	if len(events) == 0 || events[len(events)-1].State != "completed" || len(agent.Calls()) != 3 {
		t.Errorf("three messages reached the agent %d times, and the stream was %v", len(agent.Calls()), events)
	}
}

// Each caller has an agent's entry, and so a connection, of its own, and calls
// again at about the moment when the agent closes that.
func TestCallsThatMeetAnIdleClose(t *testing.T) {
	t.Parallel()
	const idle, callers, rounds = 300 * time.Millisecond, 50, 12
	url := harness.Script(t, "impatient.js", fmt.Sprint(idle.Milliseconds()))
	yaml := "limits: {rate: off}\nagents:\n"
	for i := range callers {
		yaml += fmt.Sprintf("  a%d: {url: %s, side_effects: false}\n", i, url)
	}
	p := harness.Start(t, yaml)
	token := p.Token("alice", "")
	var wg sync.WaitGroup
	for i := range callers {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for range rounds {
				time.Sleep(idle - 6*time.Millisecond + time.Duration(random.Int64N(int64(8*time.Millisecond))))
				if r := p.Caller(fmt.Sprint("a", i), token).Send("pay"); !r.Succeeded() {
					t.Errorf("a call failed: %s", r)
				}
			}
		})
	}
	wg.Wait()
	count := harness.Caller{URL: url}.Do(http.MethodGet, "/count", "").Body
	if want := harness.JSON(fmt.Sprint(callers * rounds)); count.Get("got") != want || count.Get("distinct") != want {
		t.Errorf("of %s messages, the agent says %s", want, count)
	}
}
