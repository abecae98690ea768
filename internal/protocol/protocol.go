// Package protocol answers questions about the protocols that need no running
// proxy, as commands and pages ask them. The adapters are in its folders.
package protocol

import (
	"fmt"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/a2a"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/policy"
)

// Describe reads a request that an adapter has stored.
func Describe(protocol string, stored []byte) (call.Action, error) {
	if protocol != a2a.Protocol {
		return call.Action{}, fmt.Errorf("the stored request is in the unknown protocol %q", protocol)
	}
	return a2a.Describe(stored)
}

// Effect returns the effect of an operation, as a policy sees it.
func Effect(operation string) policy.Effect { return a2a.EffectOf(wire.Op(operation)).ForPolicy() }

// PolicyOptions returns what the policy engine needs to know of a configuration and of the protocols.
func PolicyOptions(cfg *config.Config) policy.Options {
	o := cfg.PolicyOptions()
	o.Renamed = wire.Renamed()
	return o
}
