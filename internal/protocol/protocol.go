// Package protocol answers questions about the protocols that need no running
// proxy, as commands and pages ask them. The adapters are in its folders.
package protocol

import (
	"fmt"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/a2a"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/protocol/mcp"
	"github.com/hopguard/hopguard/policy"
)

// Describe reads a request that an adapter has stored.
func Describe(protocol string, stored []byte) (call.Action, error) {
	switch protocol {
	case a2a.Protocol:
		return a2a.Describe(stored)
	case mcp.Protocol:
		return mcp.Describe(stored)
	}
	return call.Action{}, fmt.Errorf("the stored request is in the unknown protocol %q", protocol)
}

// Effect returns the effect of an operation, as a policy sees it.
func Effect(protocol, operation string) policy.Effect {
	if protocol == mcp.Protocol {
		return mcp.EffectOf(operation).ForPolicy()
	}
	return a2a.EffectOf(wire.Op(operation)).ForPolicy()
}

// PolicyOptions returns what the policy engine needs to know of a configuration and of the protocols.
func PolicyOptions(cfg *config.Config) policy.Options {
	o := cfg.PolicyOptions()
	o.Renamed, o.WithTools = wire.Renamed(), mcp.WithTools()
	return o
}

// DraftOptions is PolicyOptions for `draft_policies`. A call waits for the draft, so that is given little time.
func DraftOptions(cfg *config.Config) policy.Options {
	o := PolicyOptions(cfg)
	o.Path, o.Timeout = cfg.DraftPolicies, 100*time.Millisecond
	return o
}
