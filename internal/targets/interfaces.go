package targets

import (
	"slices"

	"github.com/hopguard/hopguard/cardverify"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
)

// A protocolForm is a binding in a dialect.
type protocolForm struct {
	binding wire.Binding
	dialect wire.Dialect
}

var (
	jsonRPC10 = protocolForm{wire.JSONRPC, wire.V1}
	jsonRPC03 = protocolForm{wire.JSONRPC, wire.JSONRPC03}
	rest10    = protocolForm{wire.REST, wire.V1}
	rest03    = protocolForm{wire.REST, wire.REST03}
	grpc10    = protocolForm{wire.GRPC, wire.V1}

	// These are the orders in which an agent's interfaces are tried, if it lacks the
	// caller's own. The SDKs disagree about 0.3 REST. gRPC rounds large numbers, and
	// often has a port of its own that hopguard has not been allowed to dial.
	orderFor10 = []protocolForm{jsonRPC10, rest10, jsonRPC03, rest03, grpc10}
	orderFor03 = []protocolForm{jsonRPC03, jsonRPC10, rest10, rest03, grpc10}
)

func formOf(i cardverify.Interface) protocolForm {
	return orderFor10[slices.IndexFunc(orderFor10, func(f protocolForm) bool { // cardverify gives no other
		return f.binding.String() == i.Binding && f.dialect.Version() == i.Version
	})]
}

// inVersion applies the agent's `speaks`, which may be "", to a card's interfaces.
func inVersion(interfaces []cardverify.Interface, version string) []cardverify.Interface {
	interfaces = slices.Clone(interfaces)
	for n, i := range interfaces {
		if version != "" && i.Binding != cardverify.GRPC {
			interfaces[n].Version = version
		}
	}
	return interfaces
}

// Endpoint returns the interface to which a call in that binding and dialect
// goes: the same one if the agent has it, and otherwise the one that is best to
// translate to. With no tenant, it has the first that the card lists for it.
// It reports false if the card does not list the tenant.
func (c *Card) Endpoint(b wire.Binding, d wire.Dialect, tenant string) (wire.Endpoint, bool) {
	order := orderFor10
	if d != wire.V1 {
		order = orderFor03
	}
	statesOne, heard := c.statesOneJSONRPCVersion(), c.heard.Load()
	var best wire.Endpoint
	bestRank := len(order)
	for _, i := range c.interfaces {
		f := formOf(i)
		// An agent whose card is wrong stays in doubt, since an upgrade may make the card right.
		confirmed := heard != nil && *heard == f.dialect
		if f.binding == wire.JSONRPC && heard != nil {
			f.dialect = *heard
		}
		rank := slices.Index(order, f)
		if f == (protocolForm{b, d}) {
			rank = -1
		}
		if rank < bestRank && (tenant == "" || tenant == i.Tenant) {
			inDoubt := f.binding == wire.JSONRPC && statesOne && !confirmed && c.agent.Speaks == ""
			best, bestRank = wire.Endpoint{URL: i.URL, Binding: f.binding, Dialect: f.dialect, Tenant: i.Tenant, InDoubt: inDoubt}, rank
		}
	}
	return best, best.URL != nil
}

func (c *Card) statesOneJSONRPCVersion() bool { return !c.has(jsonRPC10) || !c.has(jsonRPC03) }

func (c *Card) has(f protocolForm) bool {
	return slices.ContainsFunc(c.interfaces, func(i cardverify.Interface) bool { return formOf(i) == f })
}

// Understood notes that the agent has understood a JSON-RPC call in that dialect.
// It is for an endpoint that is in doubt, and lasts for as long as this card is in force.
func (c *Card) Understood(d wire.Dialect) { c.heard.Store(&d) }

// servedInterfaces returns the agent's own interfaces, and after them those that
// hopguard serves by translating. Clients take the first that they can speak.
func (c *Card) servedInterfaces() []cardverify.Interface {
	var tenants []string
	for _, i := range c.interfaces {
		if formOf(i).dialect == wire.V1 && !slices.Contains(tenants, i.Tenant) {
			tenants = append(tenants, i.Tenant)
		}
	}
	all := slices.Clone(c.interfaces)
	for _, f := range orderFor10 {
		added := cardverify.Interface{Binding: f.binding.String(), Version: f.dialect.Version()}
		if c.has(f) {
			continue
		}
		if f.dialect != wire.V1 || len(tenants) == 0 { // 0.3 has no tenants
			all = append(all, added)
			continue
		}
		for _, tenant := range tenants {
			added.Tenant = tenant
			all = append(all, added)
		}
	}
	return all
}
