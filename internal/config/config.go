// Package config reads hopguard.yaml. A Config that Load or ForAgent returns
// has its defaults applied, its paths absolute and its parts checked against
// each other, so the rest of hopguard need not doubt it.
package config

import (
	"net/netip"
	"time"
)

// Config is the whole file. docs/configuration.md describes every key.
// In the file an int64 is a size, a float64 a rate, and an int is at least 1.
type Config struct {
	// The address that callers reach. Default: 127.0.0.1:8700.
	Listen string `yaml:"listen"`
	// The address of /healthz, /readyz, /metrics and the console.
	// Default: 127.0.0.1:8701.
	Admin string `yaml:"admin"`
	// The URL that callers use, with no trailing slash. It may have a path, and
	// is never taken from a request. Default: made from Listen.
	PublicURL string `yaml:"public_url"`
	// Single is set by `serve --agent` and `serve --mcp`, whose one target has no name in its URL.
	Single bool

	TLS TLS `yaml:"tls"`
	// The folder of the SQLite store. Default: ./hopguard-data.
	Data string `yaml:"data" as:"path"`
	// A PostgreSQL URL, for replicas. It replaces the SQLite store.
	Database string `yaml:"database"`
	// Encrypts the keys and credentials in the store. Database needs it.
	Secret string `yaml:"secret"`
	// A folder of Rego files, or a bundle from `opa build`.
	Policies string `yaml:"policies" as:"path"`
	// Likewise, but they are only tried on each call, and the record says where they differ.
	DraftPolicies string `yaml:"draft_policies" as:"path"`
	// The default of each agent's and server's Mode. Default: enforce.
	Mode string `yaml:"mode" oneof:"enforce observe"`

	// Who gets agents' text fenced. Default: agents.
	Fence string `yaml:"fence" oneof:"agents everyone nobody"`
	// Hosts whose images may load by themselves in agents' text.
	ImageHosts []string `yaml:"image_hosts"`
	CORS       CORS     `yaml:"cors"`
	// Balancers whose X-Forwarded-For is believed when limiting by address.
	TrustedProxies []netip.Prefix `yaml:"trusted_proxies"`

	// For each kind of target, the values that are safe for every user.
	Known map[string][]string `yaml:"known"`

	Approvals Approvals `yaml:"approvals"`
	Limits    Limits    `yaml:"limits"`
	Push      Push      `yaml:"push"`
	Audit     Audit     `yaml:"audit"`
	Console   Console   `yaml:"console"`
	Mandates  Mandates  `yaml:"mandates"`

	// Whose tokens are believed. With none, hopguard is its own issuer.
	Issuers []Issuer `yaml:"issuers"`
	// Once loaded, it has the servers too: the two share one set of names.
	Agents map[string]*Agent  `yaml:"agents"`
	MCP    map[string]*Server `yaml:"mcp"`
}

// TLS says how the public address is encrypted: by ACME, by Cert and Key, or
// by a balancer in front.
type TLS struct {
	ACME *ACME `yaml:"acme"`
	// PEM files, read again when they change.
	Cert string `yaml:"cert" as:"path"`
	Key  string `yaml:"key" as:"path"`
	// Something in front of hopguard ends TLS, so plain HTTP may leave loopback.
	Terminated bool `yaml:"terminated"`
	// The authorities of callers' certificates, for identity.certificate.
	ClientCA string `yaml:"client_ca" as:"path"`
}

// Enabled reports whether hopguard itself speaks TLS.
func (t TLS) Enabled() bool { return t.ACME != nil || t.Cert != "" }

// ACME gets a certificate for the host of the public URL.
type ACME struct {
	Email string `yaml:"email"`
	// Default: Let's Encrypt.
	Directory string `yaml:"directory"`
	// The authority of the directory's own certificate, for a private CA.
	CA string `yaml:"ca" as:"path"`
}

// CORS lists the web origins whose pages may call agents.
type CORS struct {
	Origins []string `yaml:"origins"`
}

// Approvals is about calls held for a person.
type Approvals struct {
	// How long a held call stays open before it answers as a task. Default: 0s.
	Wait time.Duration `yaml:"wait"`
	// When an unanswered hold lapses. Default: 24h.
	Expire time.Duration `yaml:"expire"`
	// A URL that is told when a call waits.
	Webhook string `yaml:"webhook"`
	// How users sign in to decide their own holds, for each issuer at which they can.
	SignIn []SignIn `yaml:"sign_in"`
}

// SignIn is hopguard's OpenID Connect client at one of Config.Issuers.
type SignIn struct {
	// Spelled as in Config.Issuers. Default: the only issuer.
	Issuer       string `yaml:"issuer"`
	ClientID     string `yaml:"client_id"`
	ClientSecret string `yaml:"client_secret"`
}

// Limits bound what one caller or agent can cost the others. DefaultLimits has
// the defaults.
type Limits struct {
	// Sizes, after decompression.
	Body   int64 `yaml:"body"`
	Event  int64 `yaml:"event"`
	Card   int64 `yaml:"card"`
	Header int64 `yaml:"header"`
	// Request bodies that are held in memory at once.
	Memory           int64 `yaml:"memory"`
	MemoryPerSubject int64 `yaml:"memory_per_subject"`

	JSONDepth int `yaml:"json_depth"`
	// How many agents one request may pass through. A low value ends loops
	// sooner, but may refuse a long, honest chain.
	Depth            int `yaml:"depth"`
	MessagesPerChain int `yaml:"messages_per_chain"`
	// Open streams and open holds, for each subject.
	Streams int `yaml:"streams"`
	Holds   int `yaml:"holds"`
	// MCP sessions of each caller at each server, and processes of each stdio server.
	Sessions  int `yaml:"sessions"`
	Processes int `yaml:"processes"`
	// How long a user's session with a server, or their process, lasts unused.
	SessionIdle time.Duration `yaml:"session_idle"`

	// Calls a second for each subject. Zero, written `off`, is no limit.
	Rate float64 `yaml:"rate"`
	// Refusals a second, of callers with no valid credential, that are recorded
	// one by one. The rest are only counted. Zero is no limit.
	RefusalRate float64 `yaml:"refusal_rate"`
	// Tainted tool calls that may pass with no person, for each subject. Zero is no limit.
	Unconfirmed float64 `yaml:"unconfirmed"`
	// How many may come at once under each of those rates: the N of N/unit.
	Burst, RefusalBurst, UnconfirmedBurst int

	// How long an agent may think before its first byte.
	FirstByte time.Duration `yaml:"first_byte"`
	// How long a caller may take to send a request, and to take one write.
	Read  time.Duration `yaml:"read"`
	Write time.Duration `yaml:"write"`
	// How long open calls may go on after SIGTERM.
	Drain time.Duration `yaml:"drain"`
}

// DefaultLimits returns the limits of a file that sets none.
func DefaultLimits() Limits {
	return Limits{
		Body: 16 << 20, Event: 16 << 20, Card: 1 << 20, Header: 64 << 10,
		Memory: 512 << 20, MemoryPerSubject: 128 << 20,
		JSONDepth: 100, Depth: 5, MessagesPerChain: 200, Streams: 1000, Holds: 100,
		Sessions: 1000, Processes: 64, SessionIdle: 30 * time.Minute,
		Rate: 200, Burst: 200, RefusalRate: 50, RefusalBurst: 50, Unconfirmed: 20.0 / 3600, UnconfirmedBurst: 20,
		FirstByte: 10 * time.Minute, Read: time.Minute, Write: time.Minute, Drain: 30 * time.Second,
	}
}

// Push is about callers' webhooks.
type Push struct {
	// Internal ranges that webhooks may be in.
	Allow []netip.Prefix `yaml:"allow"`
	// The authority of webhooks' certificates, for a private CA.
	CA string `yaml:"ca" as:"path"`
}

// Audit is about the record of calls.
type Audit struct {
	// How long records are kept. Default: for good.
	Retention time.Duration `yaml:"retention"`
}

// Console lets the listed people sign in to the console by OIDC.
type Console struct {
	Issuer       string `yaml:"issuer"`
	ClientID     string `yaml:"client_id"`
	ClientSecret string `yaml:"client_secret"`
	// Where browsers reach the admin address, with no trailing slash.
	URL string `yaml:"url"`
	// Who may do everything, who may only decide holds, and who may only read records.
	Allow     []string `yaml:"allow"`
	Approvers []string `yaml:"approvers"`
	Auditors  []string `yaml:"auditors"`
}

// An Issuer is an identity provider whose access tokens are believed.
type Issuer struct {
	// Its `iss`. A trailing slash is kept, since some providers have one.
	URL string `yaml:"url"`
	// The provider's name, for its claim mapping.
	Profile string `yaml:"profile"`
	CA      string `yaml:"ca" as:"path"`
	// Agents see this issuer's `sub` unqualified, although there are others.
	PlainSub bool `yaml:"plain_sub"`
	// If set, the only subjects or verified e-mail addresses that are believed.
	Allow         []string      `yaml:"allow"`
	Claims        Claims        `yaml:"claims"`
	Introspection Introspection `yaml:"introspection"`
}

// Claims names the claims that hold each fact, in place of the profile's.
type Claims struct {
	Subject  string `yaml:"subject"`
	Scopes   string `yaml:"scopes"`
	ClientID string `yaml:"client_id"`
}

// Introspection is hopguard's credential for asking about opaque tokens.
type Introspection struct {
	ClientID     string `yaml:"client_id"`
	ClientSecret string `yaml:"client_secret"`
}

// An Agent is served (it has a URL), calls others (it has an Identity), or both.
type Agent struct {
	Name string
	// MCP is set if this is no agent, but an entry under `mcp`.
	MCP *Server
	// The agent's base URL, its endpoint's or its card's, with no trailing slash and no query.
	// For a server on stdio it is "stdio:NAME", since whatever is served has one.
	URL string `yaml:"url"`
	// The query that was written in url. It may have a secret in it, so it is only for dialling.
	Query string
	// Where callers reach it, with no trailing slash.
	PublicURL string
	// The `aud` of callers' tokens. Default: PublicURL.
	Audience string `yaml:"audience"`
	// Whether it pays, sends or deletes. No default once two agents have a URL.
	SideEffects bool `yaml:"side_effects"`
	// With `observe`, a call to it that may_call, scopes, Rego or taint would stop is recorded as such, and passes.
	Mode string `yaml:"mode" oneof:"enforce observe"`
	// Keeps each request to it, encrypted, for `audit show --content`.
	Capture bool `yaml:"capture"`
	// Some other agent or server is only observed, so this one can call it whatever its MayCall.
	besideObserved bool
	// Allows plain HTTP to an agent that is not on loopback.
	AllowHTTP bool `yaml:"allow_http"`
	// Opens an agent whose card asks for nothing.
	Anonymous bool `yaml:"anonymous"`
	// Whether a model reads the replies that it gets. If not, they are not
	// fenced and leave no taint. Default: true.
	Model      bool       `yaml:"model"`
	CA         string     `yaml:"ca" as:"path"`
	ClientCert ClientCert `yaml:"client_cert"`

	// Scopes that a caller needs, on top of the card's.
	Requires []string `yaml:"requires"`
	// Scopes that are passed on if the caller has them.
	Uses []string `yaml:"uses"`
	// The agents, servers and tools (SERVER/TOOL) that it may call. "*" leaves it to Rego.
	MayCall []string `yaml:"may_call"`
	// Agents whose replies it parses with code.
	Unfenced []string `yaml:"unfenced"`
	// Agents whose output does not hold a message to this one.
	Trusts []string `yaml:"trusts"`
	// The issuers of its callers' tokens, spelled as in Config.Issuers.
	Issuers []string `yaml:"issuers"`
	// Metadata keys that are kept although they make a framework act.
	// `true` stands for those with which ADK hands its caller a function call.
	KeepMetadata []string `yaml:"keep_metadata" as:"metadata"`
	// Active media types, such as text/html, that it may return.
	MediaTypes []string `yaml:"media_types"`
	// JSON-RPC methods that an extension adds.
	Methods []string `yaml:"methods"`
	// The version of A2A that it really speaks, if its card names the other.
	Speaks string `yaml:"speaks" oneof:"0.3 1.0"`
	// Who checks skill-level requirements. Default: all, meaning that hopguard
	// asks each caller for all of them.
	Skills string `yaml:"skills" oneof:"all agent"`
	// What it may do for no user. Nil allows no such calls; an empty list allows
	// those that need no scope.
	StandingScopes []string `yaml:"standing_scopes"`
	// It opens an MCP session for each task, so the handle that it opens one with is that task's.
	OwnSessions bool `yaml:"own_sessions"`
	// It is a front end that asks users about their holds, and passes on their answers.
	Confirms bool `yaml:"confirms"`

	Identity   Identity   `yaml:"identity"`
	Headers    Headers    `yaml:"headers"`
	Card       Card       `yaml:"card"`
	Credential Credential `yaml:"credential"`
	// If set, the AP2 mandates in its messages are verified and charged.
	Mandate *Mandate `yaml:"mandate"`
}

// ClientCert is the certificate that hopguard shows to an agent.
type ClientCert struct {
	Cert string `yaml:"cert" as:"path"`
	Key  string `yaml:"key" as:"path"`
}

// Identity is how an agent's own calls are known.
type Identity struct {
	APIKey   string `yaml:"api_key"`
	Subject  string `yaml:"subject"`
	ClientID string `yaml:"client_id"`
	// Whose Subject or ClientID it is, spelled as in Config.Issuers.
	// Default: the only issuer, which may be hopguard's public URL.
	Issuer string `yaml:"issuer"`
	// A subject alternative name in its client certificate.
	Certificate string `yaml:"certificate"`
	// An address that only this agent can reach.
	Listener string `yaml:"listener"`
}

// Headers widens what an agent is sent. The names are in canonical form.
type Headers struct {
	// Callers' headers that are passed, beyond the allowlist.
	Pass []string `yaml:"pass"`
	// A header that hopguard sets to the user's id.
	Subject string `yaml:"subject"`
}

// Card is how an agent's card is verified.
type Card struct {
	// A file of the keys that sign the card. It makes a signature mandatory.
	JWKS string `yaml:"jwks" as:"path"`
	// Another origin that the card's interfaces may name.
	Origin string `yaml:"origin"`
	// Default: 5m.
	Refresh time.Duration `yaml:"refresh"`
}

// Credential is what an agent receives in place of the caller's credential.
type Credential struct {
	// Default: minted.
	Mode         string `yaml:"mode" oneof:"minted exchange client_credentials static forward"`
	ClientID     string `yaml:"client_id"`
	ClientSecret string `yaml:"client_secret"`
	Audience     string `yaml:"audience"`
	// Where tokens are exchanged, spelled as in Config.Issuers.
	// Default for exchange: the only issuer.
	Issuer   string `yaml:"issuer"`
	TokenURL string `yaml:"token_url"`
	// The dialect of an exchange. Default: rfc8693.
	Grant string `yaml:"grant" oneof:"rfc8693 on_behalf_of"`
	// The static secret, and its header if the card does not say.
	Value  string `yaml:"value"`
	Header string `yaml:"header"`
	// What client_credentials asks for. Default: what the card asks for.
	Scopes []string `yaml:"scopes"`
	// Harmless scopes that the issuer adds unasked.
	IgnoreScopes []string `yaml:"ignore_scopes"`
}

// The values of Credential.Mode.
const (
	Minted            = "minted"
	Exchange          = "exchange"
	ClientCredentials = "client_credentials"
	Static            = "static"
	Forward           = "forward"
	NoCredential      = "none" // of a server on stdio
)
