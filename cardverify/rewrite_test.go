package cardverify

import (
	"encoding/json"
	"strings"
	"testing"

	v03 "github.com/a2aproject/a2a-go/a2a"
	pb03 "github.com/a2aproject/a2a-go/a2apb"
	v10 "github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/protobuf/encoding/protojson"
)

const proxyURL = "https://proxy.example/agents/a"

var everyKind = Requirement{
	{{Scheme: Scheme{Name: "t", Kind: Bearer}, Scopes: []string{"read"}}, {Scheme: Scheme{Name: "m", Kind: MutualTLS}}},
	{{Scheme: Scheme{Name: "t", Kind: OIDC, MetadataURL: "https://id.example/.well-known/openid-configuration"}}},
	{{Scheme: Scheme{Name: "o", Kind: OAuth2, Flows: []Flow{{Name: "password", URLs: map[string]string{"tokenUrl": "https://id.example/token"}, PKCE: true}}}}},
	{{Scheme: Scheme{Name: "k", Kind: APIKey, In: "cookie", Param: "key"}}},
	{{Scheme: Scheme{Name: "b", Kind: Basic}}},
}

func rewrite(t *testing.T, raw string, f Front) string {
	t.Helper()
	c := verify(t, raw)
	f.URL, f.Interfaces = proxyURL, c.Interfaces
	return string(must(c.Rewrite(f)))
}

func TestNoAddressOfTheAgentIsLeft(t *testing.T) {
	served := rewrite(t, card(
		`"description":"See HTTPS://Agent.Example:8443/docs, agent.example:50051 or https://agent.ex\u200bample/x?y (or https://docs.example/a)."`,
		`"iconUrl":"https://agent.example/icon.png"`, `"provider":{"organization":"o","url":"https://agent.example"}`,
		`"Additional_Interfaces":[{"url":"wss://agent.example/ws","transport":"websocket"}]`,
		`"interfaces":[{"baseUrl":"http://localhost:9/a2a"}],"x":{"https://agent.example/k":1,"n":12345678901234567890}`,
		`"u\u200brl":"https://other.example"`,
	), Front{Clean: func(s string) string { return strings.ReplaceAll(s, "\u200b", "") }})
	for _, gone := range []string{"agent.example", "localhost", "websocket", "other.example", "iconurl"} {
		if strings.Contains(strings.ToLower(served), gone) {
			t.Errorf("%s is left in %s", gone, served)
		}
	}
	for _, kept := range []string{"https://docs.example/a", "12345678901234567890", `"url":"` + proxyURL + `"`} {
		if !strings.Contains(served, kept) {
			t.Errorf("%s is missing from %s", kept, served)
		}
	}
}

func TestAnExtensionKeepsItsName(t *testing.T) {
	served := rewrite(t, card(`"capabilities":{"extensions":[{"uri":"https://agent.example/ext","required":true}]}`), Front{})
	if !strings.Contains(served, `{"required":true,"uri":"https://agent.example/ext"}`) {
		t.Error(served)
	}
}

func TestASignedCardIsNoToken(t *testing.T) {
	served := rewrite(t, card(`"iss":"claim","AUD":"claim","sub":"claim","exp":"claim","scope":"claim"`), Front{})
	if strings.Contains(served, "claim") {
		t.Error(served)
	}
}

func TestTheGoSDKsReadTheServedCard(t *testing.T) {
	sloppy := card(`"version":1,"capabilities":["streaming"],"skills":["a",{"name":"b","tags":"x"},null],"provider":"p","defaultInputModes":"text"`)
	for _, raw := range []string{richCard, sloppy} {
		front := Front{Security: everyKind, Skills: []Requirement{everyKind[:1]}}
		hybrid := []byte(rewrite(t, raw, front))
		var old v03.AgentCard
		if err := json.Unmarshal(hybrid, &old); err != nil || old.URL != proxyURL || len(old.Security) != 5 || len(old.SecuritySchemes) != 6 {
			t.Errorf("0.3: %v\n%s", err, hybrid)
		}
		var current v10.AgentCard
		if err := json.Unmarshal(hybrid, &current); err != nil || current.SupportedInterfaces[0].URL != proxyURL || len(current.SecurityRequirements) != 5 {
			t.Errorf("1.0: %v\n%s", err, hybrid)
		}
		front.Dialect = Proto03
		if err := protojson.Unmarshal([]byte(rewrite(t, raw, front)), new(pb03.AgentCard)); err != nil {
			t.Errorf("strict 0.3 proto: %v", err)
		}
	}
}

func TestEachDialectSaysTheSame(t *testing.T) {
	signer, keys := newSigner(t, "ES256")
	const want = "mutualTLS and bearer [read], or openIdConnect, or oauth2, or apiKey in cookie key, or basic"
	for d := range Proto03 + 1 {
		served := rewrite(t, richCard, Front{Dialect: d, Security: everyKind, Sign: signer})
		c, err := source(t, proxyURL, Options{Keys: keys}).Verify(t.Context(), []byte(served))
		if err != nil || len(c.Security.Card) != 1 || c.Security.Card[0].String() != want {
			t.Errorf("dialect %d: %v, %v", d, c, err)
		}
		if d == V10 && (strings.Contains(served, `"type"`) || strings.Contains(served, "vendor") || strings.Contains(served, "preferredTransport")) {
			t.Errorf("not 1.0 alone: %s", served)
		}
	}
}

func TestGRPCNamesTheAgentByTenant(t *testing.T) {
	served := rewrite(t, `{"name":"a","supportedInterfaces":[{"url":"agent.example:443","protocolBinding":"GRPC"},
		{"url":"agent.example:443","protocolBinding":"GRPC","tenant":"eu"}]}`, Front{GRPCTenant: "a"})
	for _, want := range []string{`"tenant":"a","url":"proxy.example:443"`, `"tenant":"a/eu"`} {
		if !strings.Contains(served, want) {
			t.Errorf("%s is missing from %s", want, served)
		}
	}
}
