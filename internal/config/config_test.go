package config

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

const oneAgent = "agents: {a: {url: 'https://a.example'}}\n"

// loadIn loads text as dir/hopguard.yaml, beside a file named x.pem.
func loadIn(t testing.TB, dir, text string) (*Config, error) {
	t.Helper()
	path := filepath.Join(dir, "hopguard.yaml")
	if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), os.WriteFile(filepath.Join(dir, "x.pem"), nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func mustLoad(t *testing.T, dir, text string) *Config {
	t.Helper()
	cfg, err := loadIn(t, dir, text)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestDefaults(t *testing.T) {
	dir := t.TempDir()
	cfg := mustLoad(t, dir, oneAgent)
	const public = "http://127.0.0.1:8700/agents/a"
	same(t, "agent", *cfg.Agents["a"], Agent{
		Name: "a", URL: "https://a.example", PublicURL: public, Audience: public, Model: true, Skills: "all", Mode: Enforce,
		Card: Card{Refresh: 5 * time.Minute}, Credential: Credential{Mode: Minted},
	})
	cfg.Agents = nil
	same(t, "the rest", *cfg, Config{
		Listen: "127.0.0.1:8700", Admin: "127.0.0.1:8701", PublicURL: "http://127.0.0.1:8700",
		Data: filepath.Join(dir, "hopguard-data"), Fence: "agents", Mode: Enforce, Limits: DefaultLimits(),
		Approvals: Approvals{Expire: 24 * time.Hour}, Console: Console{URL: "http://127.0.0.1:8701"},
	})
}

func TestValues(t *testing.T) {
	t.Setenv("KEY", "x\nanonymous: true # ${OTHER}\n")
	t.Setenv("PORT", "9000")
	dir := t.TempDir()
	cfg := mustLoad(t, dir, `
listen: :${PORT}
admin: :9001
public_url: https://gw.example/a2a/
tls: {cert: x.pem, key: ./x.pem}
limits: {body: 1GiB, event: 2 MB, card: 500, rate: 30/m, refusal_rate: off, depth: "7"}
audit: {retention: 90d}
push: {allow: [10.2.3.4/16, "::1"]}
issuers: [{url: "https://ID.example/"}]
agents:
  a: &base
    url: https://a.example
    side_effects: true
    keep_metadata: true
    may_call: "*"
  b:
    <<: *base
    side_effects: false
    model: false
    credential: {mode: client_credentials, client_id: c, client_secret: s, scopes: [hotels:search, api://x/.default]}
    keep_metadata: [k]
    standing_scopes: []
    issuers: [https://id.example]
    identity: {api_key: "${KEY}", subject: "$${KEY}", client_id: 0070}
    headers: {pass: [accept-language], subject: x-forwarded-user}
`)
	a, b, l := cfg.Agents["a"], cfg.Agents["b"], cfg.Limits
	same(t, "addresses", []string{cfg.Listen, b.PublicURL, cfg.Console.URL}, []string{":9000", "https://gw.example/a2a/agents/b", "https://gw.example:9001"})
	same(t, "path", cfg.TLS.Key, filepath.Join(dir, "x.pem"))
	same(t, "sizes", []int64{l.Body, l.Event, l.Card, l.Memory, l.MemoryPerSubject}, []int64{1 << 30, 2e6, 500, 1 << 30, 1 << 30})
	same(t, "rates", []float64{l.Rate, l.RefusalRate}, []float64{0.5, 0})
	same(t, "bursts", []int{l.Burst, l.RefusalBurst}, []int{30, 0})
	same(t, "depth", cfg.PolicyOptions().Depth, 7)
	same(t, "retention", cfg.Audit.Retention, 90*24*time.Hour)
	same(t, "ranges", cfg.Push.Allow, []netip.Prefix{netip.MustParsePrefix("10.2.0.0/16"), netip.MustParsePrefix("::1/128")})
	same(t, "switches", []bool{a.SideEffects, b.SideEffects, a.Model, b.Model, b.Anonymous}, []bool{true, false, true, false, false})
	same(t, "merged", cfg.PolicyOptions().Agents["b"].MayCall, []string{"*"})
	same(t, "metadata", [][]string{a.KeepMetadata, b.KeepMetadata}, [][]string{{"adk_type", "adk_is_long_running"}, {"k"}})
	same(t, "standing scopes", [][]string{a.StandingScopes, b.StandingScopes}, [][]string{nil, {}})
	same(t, "issuers", b.Issuers, []string{"https://id.example/"})
	same(t, "identity", b.Identity, Identity{APIKey: "x\nanonymous: true # ${OTHER}", Subject: "${KEY}", ClientID: "0070", Issuer: "https://id.example/"})
	same(t, "scopes", b.Credential.Scopes, []string{"hotels:search", "api://x/.default"})
	same(t, "headers", b.Headers, Headers{Pass: []string{"Accept-Language"}, Subject: "X-Forwarded-User"})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "# Zoë's\npublic_url: https://gw.example\nagents:\n  a:\n    url: https://a.example/café # ours\n    audience: \"é\"\n    requires:\n      - x\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	want := mustLoad(t, dir, clean)
	for name, text := range map[string]string{
		"BOM":             "\ufeff" + clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":          utf16,
		"no last newline": strings.TrimSpace(clean),
		"trailing spaces": strings.ReplaceAll(clean, "\n", "  \n"),
		"document marker": "# heading\n---\n" + clean,
		"trailing slash":  strings.NewReplacer("gw.example", "gw.example/", "café", "café/").Replace(clean),
		"capitals":        strings.NewReplacer("https://a.example", "HTTPS://A.Example", "gw.", "GW.").Replace(clean),
	} {
		same(t, name, mustLoad(t, dir, text), want)
	}
	if _, err := loadIn(t, dir, strings.ReplaceAll(clean, "é", "\xe9")); err == nil || !strings.Contains(err.Error(), "as UTF-8") {
		t.Errorf("Latin-1: %v", err)
	}
}

// Each case of testdata/refused.txt is a file, then "=> " and part of its error.
func TestRefused(t *testing.T) {
	t.Setenv("EMPTY", "")
	cases, err := os.ReadFile("testdata/refused.txt")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for c := range strings.SplitSeq(strings.TrimSpace(string(cases)), "\n\n") {
		text, want, ok := strings.Cut(c, "=> ")
		if !ok {
			t.Fatalf("no error is given for\n%s", c)
		}
		if !strings.Contains(text, "agents:") {
			text += oneAgent
		}
		_, err := loadIn(t, dir, text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s got: %v\nwant: %s", text, err, want)
		}
	}
}

func TestAnyTextLoadsOrIsRefusedWithAPlace(t *testing.T) {
	dir := t.TempDir()
	words := rapid.SampledFrom([]string{
		"agents:", "a:", "url: https://a", "may_call:", "issuers:", "tls:", "acme:", "limits:", "keep_metadata:", "push:", "allow:",
		"\n", "\n  ", "\n    ", " ", "- ", "[", "]", "{", "}", ",", "&x ", "*x", "<<: ", "? ", "!!str ", "|", "~", "---", "${", "'", "#", "1",
	})
	rapid.Check(t, func(r *rapid.T) {
		text := strings.Join(rapid.SliceOfN(words, 0, 20).Draw(r, "words"), "")
		if _, err := loadIn(t, dir, text); err != nil && !strings.HasPrefix(err.Error(), filepath.Join(dir, "hopguard.yaml")) {
			r.Fatalf("%q: %v", text, err)
		}
	})
}

func TestSecretsSurviveTheEnvironment(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		secret := rapid.StringMatching(`[!-~]([ -~\n]{0,20}[!-~])?`).Draw(r, "secret")
		t.Setenv("SECRET", secret)
		if got := mustLoad(t, dir, oneAgent+"secret: ${SECRET}").Secret; got != secret {
			r.Fatalf("got %q", got)
		}
	})
}

func TestSavedFlags(t *testing.T) {
	dir := t.TempDir()
	if _, err := LoadSaved(dir); !errors.Is(err, ErrNotSaved) {
		t.Errorf("before saving: %v", err)
	}
	f := Flags{Agent: "http://LocalHost:9999/", Listen: "127.0.0.1:9000", Credential: Static, Value: "v", Data: dir}
	want, err := ForAgent(f)
	if err = errors.Join(err, f.Save(dir)); err != nil {
		t.Fatal(err)
	}
	a := want.Agents[SingleAgent]
	same(t, "URLs", []string{a.URL, a.PublicURL}, []string{"http://localhost:9999", "http://127.0.0.1:9000"})
	got, err := LoadSaved(dir)
	if err != nil {
		t.Fatal(err)
	}
	same(t, "saved", got, want)
}

func TestExamples(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(filepath.Join("../..", path))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	examples := map[string]string{}
	for _, path := range []string{"examples/config/minimal.yaml", "examples/config/company.yaml", "examples/config/replicas.yaml", "examples/python/hopguard.yaml", "packaging/hopguard.yaml"} {
		examples[path] = read(path)
	}
	for _, path := range []string{"examples/kubernetes/sidecar.yaml", "examples/kubernetes/gateway.yaml"} {
		for doc := range strings.SplitSeq(read(path), "\n---\n") {
			var object struct{ Data map[string]string }
			if err := yaml.Unmarshal([]byte(doc), &object); err != nil {
				t.Fatalf("%s: %v", path, err)
			}
			examples[path] += object.Data["hopguard.yaml"]
		}
	}
	for path, text := range examples {
		for i, m := range regexp.MustCompile(`\$\{(\w+)\}`).FindAllStringSubmatch(text, -1) {
			t.Setenv(m[1], "https://example.com/"+strconv.Itoa(i))
		}
		t.Setenv("DATABASE_URL", "postgres://db.example/hopguard")
		if _, err := loadIn(t, t.TempDir(), regexp.MustCompile(`/etc/tls/[\w.]+`).ReplaceAllString(text, "x.pem")); err != nil {
			t.Errorf("%s: %v", path, err)
		}
		if err := validate(t, text); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}
