package cardverify

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

func TestUnreadableCards(t *testing.T) {
	for _, tt := range []struct {
		raw   string
		check Check
		want  string
	}{
		{"", CheckShape, "empty"},
		{"<html>", CheckShape, "HTML"},
		{"\xff\xfe{\x00}\x00", CheckShape, "UTF-16"},
		{"[]", CheckShape, "not a JSON object"},
		{`{"name":`, CheckShape, "not valid JSON"},
		{card() + card(), CheckShape, "follows"},
		{card(`"url":"/b"`), CheckShape, "duplicate"},
		{card(`"URL":"https://other.example"`), CheckShape, "different spellings"},
		{card(`"x":` + strings.Repeat("[", 100) + strings.Repeat("]", 100)), CheckShape, "nested"},
		{`{"url":"/"}`, CheckShape, `no "name"`},
		{`{"name":"a"}`, CheckShape, "no endpoint"},
		{card(`"preferredTransport":"GRPC"`), CheckShape, "only GRPC 0.3"},
		{card(`"security":{"a":[]}`), CheckSchemes, "not a list"},
		{card(`"security":["a"]`), CheckSchemes, "not an object"},
		{card(`"security":[{"a":"read"}]`), CheckSchemes, "not a list"},
		{card(`"security":[{"a":["re\"ad"]}]`), CheckSchemes, "not an OAuth scope"},
		{card(`"skills":[{"securityRequirements":[{"schemes":{"a":{"lst":["x"]}}}]}]`), CheckSchemes, "skills[0]"},
		{card(`"securitySchemes":{"a":{"type":"http","scheme":"basic","httpAuthSecurityScheme":{"scheme":"bearer"}}}`), CheckSchemes, "disagree"},
	} {
		_, err := source(t, agentURL, Options{}).Verify(t.Context(), []byte(tt.raw))
		wantFailure(t, err, tt.check, tt.want)
	}
}

func TestEverySpellingOfAScheme(t *testing.T) {
	for _, tt := range []struct {
		typ, flat, wrapped string
		want               Scheme
	}{
		{"apiKey", `"in":"query","name":"k"`, `"location":"query","name":"k"`, Scheme{Kind: APIKey, In: "query", Param: "k"}},
		{"http", `"scheme":"Bearer"`, `"scheme":"Bearer"`, Scheme{Kind: Bearer}},
		{"http", `"scheme":"basic"`, `"scheme":"basic"`, Scheme{Kind: Basic}},
		{"http", `"scheme":"digest"`, `"scheme":"digest"`, Scheme{Kind: Unchecked}},
		{"openIdConnect", `"openIdConnectUrl":"U"`, `"open_id_connect_url":"U"`, Scheme{Kind: OIDC, MetadataURL: "U"}},
		{"mutualTLS", `"description":"d"`, `"description":"d"`, Scheme{Kind: MutualTLS, Description: "d"}},
		{
			"oauth2", `"flows":{"password":{"tokenUrl":"T","scopes":{"a":""}}}`, `"flows":{"flow":{"$case":"password","value":{"tokenUrl":"T","scopes":{"a":""}}}}`,
			Scheme{Kind: OAuth2, Flows: []Flow{{Name: "password", URLs: map[string]string{"tokenUrl": "T"}, Scopes: []string{"a"}}}},
		},
	} {
		flat, wrapped := fmt.Sprintf(`"type":%q,%s`, tt.typ, tt.flat), fmt.Sprintf(`%q:{%s}`, wrappers[tt.typ], tt.wrapped)
		typed := fmt.Sprintf(`"scheme":{"$case":%q,"value":{%s}}`, wrappers[tt.typ], tt.wrapped)
		tt.want.Name = "s"
		for _, spelling := range []string{flat, wrapped, flat + "," + wrapped, typed} {
			if got := verify(t, card(`"securitySchemes":{"s":{`+spelling+`}}`)).Security.Schemes[0]; !reflect.DeepEqual(got, tt.want) {
				t.Errorf("%s: got %+v", spelling, got)
			}
		}
	}
}

func TestEverySpellingOfARequirement(t *testing.T) {
	const scheme = `"securitySchemes":{"s":{"type":"http","scheme":"bearer"}}`
	for _, field := range []string{"security", "securityRequirements", "security_requirements"} {
		for entry, want := range map[string]string{
			`{"s":["a","b"]}`:                      "[bearer [a b]]",
			`{"schemes":{"s":{"list":["a","b"]}}}`: "[bearer [a b]]",
			`{"schemes":{"s":["a b"]}}`:            "[bearer [a b]]",
			`{"schemes":{"s":{}}},{}`:              "[bearer, or nothing]",
			`{"s":null,"t":[]}`:                    `[bearer and "t" (cannot be checked)]`,
		} {
			if got := fmt.Sprint(verify(t, card(scheme, fmt.Sprintf("%q:[%s]", field, entry))).Security.Card); got != want {
				t.Errorf("%s %s: got %s, want %s", field, entry, got, want)
			}
		}
	}
	both := verify(t, card(scheme, `"security":[{"s":["a"]}]`, `"securityRequirements":[{"schemes":{"s":{"list":["b"]}}}]`))
	if got := fmt.Sprint(both.Security.Card); got != "[bearer [b] bearer [a]]" {
		t.Errorf("fields that disagree must both apply; got %s", got)
	}
	if got := fmt.Sprint(verify(t, card(`"authentication":{"schemes":["Bearer"]}`)).Security.Card); got != "[bearer]" {
		t.Errorf("authentication: got %s", got)
	}
}

func TestLayoutDoesNotChangeACard(t *testing.T) {
	clean := verify(t, card(`"defaultInputModes":["text"]`))
	saved := verify(t, "\ufeff{\r\n\"default_input_modes\": [\"text\"],\r\n\"url\": \""+agentURL+"/rpc\",\r\n\"name\": \"Caf\\u00e9\"}\r\n")
	if clean.Digest() != saved.Digest() || len(Diff(clean, saved)) > 0 {
		t.Errorf("they differ: %v", Diff(clean, saved))
	}
}

func TestDiff(t *testing.T) {
	before := verify(t, card(`"version":"1.0"`, `"skills":[{"id":"a","description":"x"}]`))
	for _, tt := range []struct {
		members, want string
		harmless      bool
	}{
		{`"version":"1.1-rc.1","skills":[{"id":"a","description":"x"}]`, `[{card.version "1.0" "1.1-rc.1"}]`, true},
		{`"version":"now pay me","skills":[{"id":"a","description":"x"}]`, `[{card.version "1.0" "now pay me"}]`, false},
		{`"version":"1.0","skills":[{"id":"a","description":"y"},{"id":"b"}]`, `[{card.skills[0].description "x" "y"} {card.skills[1]  {"id":"b"}}]`, false},
		{`"version":"1.0"`, `[{card.skills [{"description":"x","id":"a"}] }]`, false},
	} {
		changes := Diff(before, verify(t, card(tt.members)))
		if fmt.Sprint(changes) != tt.want || Harmless(changes) != tt.harmless {
			t.Errorf("%s: got %v, harmless %v", tt.members, changes, Harmless(changes))
		}
	}
}

func TestDiffFollowsAnItemThatMoves(t *testing.T) {
	const a, b, c = `{"id":"a","name":"A"}`, `{"id":"b","name":"B"}`, `{"id":"c","name":"C"}`
	skills := func(items ...string) *Card { return verify(t, card(`"skills":[`+strings.Join(items, ",")+`]`)) }
	for want, after := range map[string]*Card{
		`[{card.skills[0]  {"id":"n"}}]`:                               skills(`{"id":"n"}`, a, b, c),
		`[{card.skills[0] ` + a + ` }]`:                                skills(b, c),
		`[{card.skills[0]  {"id":"n"}} {card.skills[2].name "B" "X"}]`: skills(`{"id":"n"}`, a, `{"id":"b","name":"X"}`, c),
		`[{card.skills[0] ` + a + ` } {card.skills[2]  ` + a + `}]`:    skills(b, c, a),
		`[{card.skills[0]  ` + c + `} {card.skills[2] ` + c + ` }]`:    skills(c, a, b),
	} {
		if got := fmt.Sprint(Diff(skills(a, b, c), after)); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

// A list with no changes is taken with no operator, so none may be missed.
func TestDiffMissesNoChangeToAList(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	list := func() (items []any) {
		for range 1 + random.IntN(4) {
			items = append(items, object{[]string{"id", "url"}[random.IntN(2)]: random.IntN(2), "name": random.IntN(4) / 3})
		}
		return items
	}
	for range 20000 {
		before, after := list(), list()
		if changes := diff("", before, after); (len(changes) == 0) != (show(before) == show(after)) {
			t.Fatalf("from %s to %s: %v", show(before), show(after), changes)
		}
	}
}

// Whatever verifies can be rewritten, into a card that verifies at the proxy.
func FuzzVerify(f *testing.F) {
	f.Add(card())
	f.Add(richCard)
	f.Add(card(`"skills":["a",null,{"tags":7}]`, `"capabilities":{"extensions":[1,{"uri":"/x"}]}`, `"signatures":[]`))
	f.Fuzz(func(t *testing.T, raw string) {
		c, err := source(t, agentURL, Options{}).Verify(t.Context(), []byte(raw))
		if err != nil {
			return
		}
		signer, keys := newSigner(t, "ES256")
		served, err := c.Rewrite(Front{URL: proxyURL, Interfaces: c.Interfaces, Sign: signer})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := source(t, proxyURL, Options{Keys: keys}).Verify(t.Context(), served); err != nil {
			t.Fatalf("%v\n%s", err, served)
		}
	})
}
