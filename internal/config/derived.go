package config

import (
	"maps"
	"net/url"
	"slices"

	"github.com/hopguard/hopguard/policy"
	"github.com/hopguard/hopguard/tokens"
)

// AdminTLS reports whether the admin address speaks TLS. Off loopback it does
// whenever the public address does, or console sessions would cross in clear.
func (c *Config) AdminTLS() bool { return c.TLS.Enabled() && !Loopback(c.Admin) }

// PublicHost returns the host name of the public URL.
func (c *Config) PublicHost() string {
	u, err := url.Parse(c.PublicURL)
	if err != nil {
		return ""
	}
	return u.Hostname()
}

// Names returns the names of the agents and servers in order.
func (c *Config) Names() []string { return slices.Sorted(maps.Keys(c.Agents)) }

// TrustedIssuers returns the URLs of the issuers whose users hopguard knows: those listed, or else its own.
func (c *Config) TrustedIssuers() []string {
	if len(c.Issuers) == 0 {
		return []string{c.PublicURL}
	}
	urls := make([]string, len(c.Issuers))
	for i, is := range c.Issuers {
		urls[i] = is.URL
	}
	return urls
}

// ListedIssuer returns the entry of `issuers` that has that URL, if there is one.
func (c *Config) ListedIssuer(url string) (_ Issuer, listed bool) {
	for _, is := range c.Issuers {
		if tokens.SameIssuer(is.URL, url) {
			return is, true
		}
	}
	return Issuer{}, false
}

// PolicyOptions returns what the policy engine needs to know of the configuration.
func (c *Config) PolicyOptions() policy.Options {
	edges := make(map[string]policy.Edges, len(c.Agents))
	for name, a := range c.Agents {
		edges[name] = policy.Edges{MayCall: a.MayCall, Trusts: a.Trusts}
	}
	for name, s := range c.MCP {
		for tool, t := range s.Tools {
			if len(t.Trusts) > 0 {
				edges[ToolRef(name, tool)] = policy.Edges{Trusts: t.Trusts}
			}
		}
	}
	return policy.Options{Path: c.Policies, Agents: edges, Depth: c.Limits.Depth}
}

// Secrets returns every credential in the configuration, so that none is passed
// on in what an agent says.
func (c *Config) Secrets() []string {
	secrets := []string{c.Secret, c.Database, c.Console.ClientSecret, c.Approvals.Webhook}
	for _, is := range c.Issuers {
		secrets = append(secrets, is.Introspection.ClientSecret)
	}
	for _, client := range c.Approvals.SignIn {
		secrets = append(secrets, client.ClientSecret)
	}
	for _, a := range c.Agents {
		secrets = append(secrets, a.Identity.APIKey, a.Credential.ClientSecret, a.Credential.Value)
		secrets = append(secrets, a.QuerySecrets()...)
	}
	for _, s := range c.MCP {
		secrets = append(secrets, s.envSecrets()...)
	}
	slices.Sort(secrets)
	return slices.DeleteFunc(slices.Compact(secrets), func(s string) bool { return s == "" })
}
