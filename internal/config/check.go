package config

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hopguard/hopguard/tokens"
)

// A checker applies the defaults, brings values to one spelling, and refuses
// what would leave a protection off without the operator having said so.
type checker struct {
	*source
	cfg   *Config
	taken map[string]string // an address or an identity, and the key that has it
}

func finish(src *source, cfg *Config) (*Config, error) {
	c := &checker{source: src, cfg: cfg, taken: map[string]string{}}
	for _, step := range []func(){c.tls, c.addresses, c.general, c.limits, c.issuers, c.console, c.signIn, c.mandates, c.addServers, c.agents, c.modes, c.known} {
		if c.err != nil {
			break
		}
		step()
	}
	if c.err != nil {
		return nil, c.err
	}
	return cfg, nil
}

// claim gives key the sole use of what.
func (c *checker) claim(key, what, hint string) {
	if other, ok := c.taken[what]; ok {
		c.fail(key, "%s is the same as %s\nhint: %s", key, other, hint)
	}
	c.taken[what] = key
}

// together refuses one of two keys without the other.
func (c *checker) together(parent, aKey, a, bKey, b string) {
	if (a == "") != (b == "") {
		c.fail(parent, "%s needs both %s and %s", parent, aKey, bKey)
	}
}

// url checks a URL and writes it back with its host in lower case. It returns
// an empty URL for one that is absent or wrong.
func (c *checker) url(key string, s *string) *url.URL {
	if *s == "" {
		return &url.URL{}
	}
	u, err := parseURL(*s)
	if err != nil {
		c.fail(key, "%s: %v", key, err)
		return &url.URL{}
	}
	*s = u.String()
	return u
}

// baseURL is url for one that paths are added to.
func (c *checker) baseURL(key string, s *string) *url.URL {
	u := c.url(key, s)
	if strings.ContainsAny(*s, "?#") {
		c.fail(key, "%s may not have a query or a fragment", key)
	}
	*s = strings.TrimRight(*s, "/")
	return u
}

// origin is url for a scheme, host and port alone.
func (c *checker) origin(key string, s *string) *url.URL {
	u := c.baseURL(key, s)
	if strings.Trim(u.Path, "/") != "" || strings.Contains(u.Host, "*") {
		c.fail(key, "%s must be one origin, with no path, such as https://app.example.com", key)
	}
	return u
}

func plainOffLoopback(u *url.URL) bool { return u.Scheme == "http" && !Loopback(u.Host) }

// secure refuses a URL at which the network could read secrets or swap keys.
func (c *checker) secure(key string, u *url.URL) {
	if plainOffLoopback(u) {
		c.fail(key, "%s must be https, since it is not on loopback", key)
	}
}

func (c *checker) tls() {
	t := &c.cfg.TLS
	c.together("tls", "cert", t.Cert, "key", t.Key)
	if t.ACME != nil && t.Cert != "" || t.Enabled() && t.Terminated {
		c.fail("tls", "tls takes one of acme, cert and terminated")
	}
	if t.ClientCA != "" && !t.Enabled() {
		c.fail("tls.client_ca", "tls.client_ca needs tls.cert or tls.acme: only whoever ends TLS sees a caller's certificate")
	}
	if t.ACME != nil {
		c.secure("tls.acme.directory", c.url("tls.acme.directory", &t.ACME.Directory))
		if c.cfg.PublicURL == "" {
			c.fail("tls.acme", "tls.acme needs public_url, whose host the certificate is for")
		}
	}
}

// address checks a host:port to listen on.
func (c *checker) address(key string, s *string) (host, port string) {
	*s = strings.ToLower(*s)
	host, port, err := net.SplitHostPort(*s)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		c.fail(key, "%s: %q is not an address such as 127.0.0.1:8700", key, *s)
	} else if port != "0" {
		c.claim(key, "address "+*s, "give each its own port")
	}
	return host, port
}

func (c *checker) addresses() {
	cfg := c.cfg
	cfg.Listen, cfg.Admin = cmp.Or(cfg.Listen, DefaultListen), cmp.Or(cfg.Admin, DefaultAdmin)
	host, port := c.address("listen", &cfg.Listen)
	c.address("admin", &cfg.Admin)
	hint := "set tls.acme or tls.cert; if a balancer in front ends TLS, set `tls: {terminated: true}`"
	if cfg.Single {
		hint = "if a balancer in front ends TLS, add --tls-terminated; for TLS of its own, use a configuration file"
	}
	for _, a := range [][2]string{{"listen", cfg.Listen}, {"admin", cfg.Admin}} {
		if !Loopback(a[1]) && !cfg.TLS.Enabled() && !cfg.TLS.Terminated {
			c.fail(a[0], "%s is off loopback, where plain HTTP would expose tokens; that needs tls, or tls.terminated\nhint: %s", a[1], hint)
		}
	}
	if cfg.PublicURL == "" {
		if port == "0" {
			c.fail("listen", "listen needs a fixed port, since cards and tokens name it")
		}
		cfg.PublicURL = localURL(cfg.TLS.Enabled(), host, port)
	}
	if u := c.baseURL("public_url", &cfg.PublicURL); cfg.TLS.Enabled() && u.Scheme != "https" {
		c.fail("public_url", "public_url must be https, since tls is set")
	}
}

// localURL is how this machine reaches an address that it listens on.
func localURL(tls bool, host, port string) string {
	if unspecified(host) {
		host = "127.0.0.1"
	}
	if tls {
		return "https://" + net.JoinHostPort(host, port)
	}
	return "http://" + net.JoinHostPort(host, port)
}

func (c *checker) general() {
	cfg := c.cfg
	cfg.Fence = cmp.Or(cfg.Fence, "agents")
	if cfg.Database != "" {
		if !strings.HasPrefix(cfg.Database, "postgres://") && !strings.HasPrefix(cfg.Database, "postgresql://") {
			c.fail("database", "database must be a postgres:// URL\nhint: for SQLite, leave it out and set data")
		}
		if cfg.Secret == "" {
			c.fail("database", "database needs secret, which encrypts the keys in it\nhint: make one with 'openssl rand -base64 32', and give every replica the same")
		}
	}
	for i, host := range cfg.ImageHosts {
		cfg.ImageHosts[i] = strings.ToLower(host)
		if strings.ContainsAny(host, "/*@ ") {
			c.fail(item("image_hosts", i), "image_hosts: %q must be one host name, such as cdn.example.com", host)
		}
	}
	for i := range cfg.CORS.Origins {
		c.origin(item("cors.origins", i), &cfg.CORS.Origins[i])
	}
	c.secure("approvals.webhook", c.url("approvals.webhook", &cfg.Approvals.Webhook))
	c.period("approvals.expire", &cfg.Approvals.Expire, 24*time.Hour)
}

func item(key string, i int) string { return fmt.Sprintf("%s.%d", key, i) }

// period gives a length of time its default, and refuses a written zero, which
// some would mean as "never" and others as "at once".
func (c *checker) period(key string, d *time.Duration, fallback time.Duration) {
	if *d == 0 && c.has(key) {
		c.fail(key, "%s must be more than 0", key)
	}
	*d = cmp.Or(*d, fallback)
}

func (c *checker) limits() {
	l, defaults := &c.cfg.Limits, DefaultLimits()
	c.period("limits.first_byte", &l.FirstByte, defaults.FirstByte)
	c.period("limits.session_idle", &l.SessionIdle, defaults.SessionIdle)
	c.period("limits.read", &l.Read, defaults.Read)
	c.period("limits.write", &l.Write, defaults.Write)
	// Raising one of these three must not leave another too small to be met.
	if !c.has("limits.memory") {
		l.Memory = max(l.Memory, l.Body, l.MemoryPerSubject)
	}
	if !c.has("limits.memory_per_subject") {
		l.MemoryPerSubject = min(l.Memory, max(l.Memory/4, l.Body))
	}
}

func (c *checker) issuers() {
	for i := range c.cfg.Issuers {
		is, key := &c.cfg.Issuers[i], item("issuers", i)
		if is.URL == "" {
			c.fail(key, "an issuer needs a url")
		}
		c.secure(key+".url", c.url(key+".url", &is.URL))
		c.claim(key+".url", "issuer "+strings.TrimRight(is.URL, "/"), "list each issuer once")
		if err := oneOf(is.Profile, strings.Join(tokens.Profiles(), " ")); is.Profile != "" && err != nil {
			c.fail(key+".profile", "%s.profile: %v", key, err)
		}
		if is.PlainSub {
			c.claim(key+".plain_sub", "plain_sub", "only one issuer may have it, or agents would take two issuers' alice for one")
		}
		c.together(key+".introspection", "client_id", is.Introspection.ClientID, "client_secret", is.Introspection.ClientSecret)
	}
}

// issuer brings a reference to a trusted issuer to the spelling of the list.
// An empty one stands for the only issuer.
func (c *checker) issuer(key string, s *string) {
	trusted := c.cfg.TrustedIssuers()
	if *s == "" && len(trusted) > 1 {
		c.fail(key, "%s is needed, since there are several issuers", key)
	}
	*s = cmp.Or(*s, trusted[0])
	c.baseURL(key, s)
	if i := slices.IndexFunc(trusted, func(t string) bool { return strings.TrimRight(t, "/") == *s }); i >= 0 {
		*s = trusted[i]
	} else {
		c.fail(key, "%s: %s is not in issuers\nhint: did you mean %s?", key, *s, Nearest(*s, trusted))
	}
}

func (c *checker) console() {
	console := &c.cfg.Console
	c.secure("console.issuer", c.url("console.issuer", &console.Issuer))
	people := len(console.Allow) + len(console.Approvers) + len(console.Auditors)
	signIn := console.Issuer != "" || console.ClientID != "" || console.ClientSecret != "" || people > 0
	if signIn && (console.Issuer == "" || console.ClientID == "" || people == 0) {
		c.fail("console", "signing in to the console needs issuer, client_id and allow, approvers or auditors, the people who may")
	}
	if console.URL == "" {
		host, port, _ := net.SplitHostPort(c.cfg.Admin) // checked above
		if c.cfg.AdminTLS() {
			host = c.cfg.PublicHost() // the name in the certificate
		}
		console.URL = localURL(c.cfg.AdminTLS(), host, port)
	}
	c.origin("console.url", &console.URL)
}
