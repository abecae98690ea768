package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/hopguard/hopguard/e2e/harness"
	"github.com/hopguard/hopguard/e2e/idp"
	"github.com/hopguard/hopguard/internal/pgtest"
)

func TestWithdrawnKeysFailOnEveryReplica(t *testing.T) {
	t.Parallel()
	travel, hotels := harness.NewMock(t), harness.NewMock(t)
	p := harness.New(t)
	p.Configure(`
		database: ` + pgtest.URL(t) + `
		secret: a-secret-of-enough-length
		public_url: ` + p.URL + `
		agents:
		  travel: {url: ` + travel.URL + `, side_effects: false, may_call: [hotels]}
		  hotels: {url: ` + hotels.URL + `, side_effects: false}
	`).Start()
	replicas := []*harness.Proxy{p, p.Replica().Start()}

	retired := p.Token("alice", "travel")
	p.Run("keys", "rotate")
	current := p.Token("alice", "travel")
	task := p.Caller("travel", current).Send("ask").OK(t).TaskID
	minted := travel.Last(t).Token
	eachCall := func(check func(*harness.Reply)) {
		for _, replica := range replicas {
			check(replica.Caller("travel", retired).Send("hi"))
			check(replica.Caller("travel", current).Send("hi"))
			check(replica.Caller("hotels", minted).Send("hi"))
		}
	}
	eachCall(func(r *harness.Reply) { r.OK(t) }) // and each replica now remembers each token
	stream := replicas[1].Caller("travel", current).Stream("SendStreamingMessage", harness.Message("wait"))
	stream.OK(t).Next()
	p.Write("before.jsonl", p.Run("audit", "export"))

	p.Run("keys", "rotate", "--withdraw")
	fresh := p.Token("alice", "travel")
	if rest := stream.Rest(); len(rest) == 0 || rest[len(rest)-1].Body.Get("error") == "" {
		t.Errorf("the open stream ended with %v", rest)
	}
	for _, replica := range replicas {
		harness.Eventually(t, "a new token reaches her old task", func() bool { return replica.Caller("travel", fresh).Get(task).Succeeded() })
	}
	travel.Reset()
	hotels.Reset()
	eachCall(func(r *harness.Reply) { r.Refused(t, http.StatusUnauthorized, "invalid_token") })
	travel.NeverReached(t)
	hotels.NeverReached(t)

	// An agent that checks tokens with a stock library refuses them too.
	p.Caller("travel", fresh).Send("hi").OK(t)
	published := oidc.NewRemoteKeySet(t.Context(), p.URL+"/.well-known/jwks.json")
	if _, err := published.VerifySignature(t.Context(), minted); err == nil {
		t.Error("the published keys still verify a withdrawn key's token")
	}
	if _, err := published.VerifySignature(t.Context(), travel.Last(t).Token); err != nil {
		t.Errorf("the new key's token: %v", err)
	}

	p.Write("after.jsonl", p.Run("audit", "export"))
	p.Write("jwks.json", string(harness.Caller{URL: p.URL}.Do("GET", "/.well-known/jwks.json", "").Body))
	for command, warns := range map[string]bool{
		"audit verify --checkpoint before.jsonl":     false,
		"audit verify after.jsonl --jwks jwks.json":  false,
		"audit verify before.jsonl --jwks jwks.json": true,
		"audit verify before.jsonl":                  true,
	} {
		if out := p.Run(strings.Fields(command)...); strings.Contains(out, "withdrawn key") != warns {
			t.Errorf("%s: %s", command, out)
		}
	}
}

func TestRevokingCatchesAnIssuerWithAFastClock(t *testing.T) {
	t.Parallel()
	issuer, agent := idp.Start(t), harness.NewMock(t)
	p := harness.Start(t, `
		issuers: [{url: `+issuer.URL+`}]
		agents:
		  travel: {url: `+agent.URL+`, audience: travel}`)
	ahead := func(by time.Duration) harness.Caller {
		return p.Caller("travel", issuer.Token(idp.Token{Subject: "alice", Audience: []string{"travel"}, Ahead: by}))
	}
	onTime, used, unused := ahead(0), ahead(30*time.Second), ahead(time.Minute)
	used.Send("hi").OK(t)

	p.Run("revoke", "--subject", "alice")
	harness.Eventually(t, "the revocation is in force", func() bool { return !onTime.Send("hi").Succeeded() })
	agent.Reset()
	used.Send("hi").Forbidden(t, "authority_ended")
	unused.Send("hi").Forbidden(t, "authority_ended")
	agent.NeverReached(t)
	ahead(time.Minute).Send("hi").OK(t)
}

func TestANewEmbeddedTokenWorksAtOnceAfterRevoking(t *testing.T) {
	t.Parallel()
	p := harness.Start(t, "agents: {travel: {url: "+harness.NewMock(t).URL+"}}")
	old := p.As("alice", "travel")
	p.Run("revoke", "--subject", "alice")
	fresh := p.As("alice", "travel")
	harness.Eventually(t, "the revocation is in force", func() bool { return !old.Send("hi").Succeeded() })
	fresh.Send("hi").OK(t)
}
