package config

import "github.com/hopguard/hopguard/policy"

// PolicyOptions returns what the policy engine needs to know of the configuration.
func (c *Config) PolicyOptions() policy.Options {
	edges := make(map[string]policy.Edges, len(c.Agents))
	for name, a := range c.Agents {
		edges[name] = policy.Edges{MayCall: a.MayCall, Trusts: a.Trusts}
	}
	return policy.Options{Path: c.Policies, Agents: edges, Depth: c.Limits.Depth}
}
