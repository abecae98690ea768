// Package a2a is the adapter for the Agent2Agent protocol. It describes requests
// and replies in the terms of package call, and decides nothing about who may do
// what. Package wire reads and writes the bytes, and package inspect cleans them.
package a2a

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/a2a/inspect"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/sanitize"
)

// Protocol is the adapter's name in records and in policy.
const Protocol = "a2a"

const maxReferences = 100

// An Adapter serves the agents of one configuration.
type Adapter struct {
	Config *config.Config
	// Card returns the card that is in force for an agent, or nil.
	Card func(agent string) Card
	// Only is the agent of a gRPC call with no tenant, if just one is served.
	Only *config.Agent
	// Cleaner seals hopguard's own notices.
	Cleaner *sanitize.Cleaner
}

// A Card is what the adapter needs of an accepted card.
type Card interface {
	Endpoint(b wire.Binding, d wire.Dialect, tenant string) (wire.Endpoint, bool)
	Understood(wire.Dialect)
	Extended(raw []byte, d wire.Dialect, base string, secrets ...string) ([]byte, error)
	OffersPush() bool
}

// An Exchange is one HTTP request to an agent, and its answer.
type Exchange struct {
	responder
	request request
	r       *http.Request
}

// Open starts an exchange. path is what follows the agent's public URL. agent is
// nil if the path names none, as on gRPC, whose request names it as the tenant.
func (a *Adapter) Open(w http.ResponseWriter, r *http.Request, agent *config.Agent, path, callID string) *Exchange {
	q := wire.Detect(r, path)
	return &Exchange{responder{wire.NewWriter(w, q), q, callID, a.Cleaner}, request{adapter: a, agent: agent, q: q}, r}
}

// NamesAgentInBody reports whether the request can name its agent without a path.
func (x *Exchange) NamesAgentInBody() bool { return x.q.Binding == wire.GRPC }

// Action implements call.Exchange.
func (x *Exchange) Action() call.Action { return x.request.Action() }

// Decode implements call.Exchange.
func (x *Exchange) Decode(body []byte) (call.Request, error) {
	r, q := &x.request, x.q
	if err := q.Decode(x.r, body, r.adapter.Config.Limits.JSONDepth); err != nil {
		return nil, unreadable(err)
	}
	if r.agent == nil {
		r.agent = r.adapter.byTenant(q.Tenant)
	}
	if r.agent == nil {
		return nil, call.Refuse(call.NotFound, "set the request's tenant to the one in the agent's card").WithStatus(http.StatusNotFound)
	}
	if err := r.route(); err != nil {
		return nil, err
	}
	switch {
	case q.Op.Extension() && !slices.Contains(r.agent.Methods, string(q.Op)):
		return nil, invalid(wire.CodeUnknownMethod, "the method is not one of A2A's, and the operator has not listed it in `methods`")
	case !r.card.OffersPush() && (q.Op == wire.PushCreate || q.Op == wire.PushGet || q.Op == wire.PushList || q.Op == wire.PushDelete):
		return nil, invalid(wire.CodePushUnsupported, "the agent's card does not offer push notifications")
	case len(q.References) > maxReferences:
		return nil, invalid(wire.CodeInvalidParams, fmt.Sprintf("a message may refer to at most %d tasks", maxReferences))
	}
	findings, err := inspect.Outgoing(q, r.agent.MediaTypes)
	r.findings = findings
	if err != nil {
		return nil, invalid(wire.CodeInvalidParams, err.Error())
	}
	return r, nil
}

// byTenant finds the agent of a gRPC call, whose served card gives its name as the tenant.
func (a *Adapter) byTenant(tenant string) *config.Agent {
	name, _, _ := strings.Cut(tenant, "/")
	if name == "" {
		return a.Only
	}
	if agent := a.Config.Agents[name]; agent != nil && agent.URL != "" && agent.MCP == nil {
		return agent
	}
	return nil
}

// route picks the agent's interface for the request, and refuses a request that cannot be translated for it.
func (r *request) route() error {
	r.card = r.adapter.Card(r.agent.Name)
	if r.card == nil {
		return call.ErrNoCard
	}
	tenant := r.q.Tenant
	if name, rest, _ := strings.Cut(tenant, "/"); r.q.Binding == wire.GRPC && !r.adapter.Config.Single && name == r.agent.Name {
		tenant = rest
	}
	endpoint, ok := r.card.Endpoint(r.q.Binding, r.q.Dialect, tenant)
	if !ok {
		// Another tenant may be another agent behind the same endpoint, with other rules.
		return invalid(wire.CodeInvalidParams, "the tenant is not one that the agent's card lists")
	}
	if r.q.Op.Extension() && endpoint.Binding == wire.JSONRPC { // its params are unknown, so they go as they came
		endpoint.Dialect, endpoint.InDoubt = r.q.Dialect, false
	}
	r.endpoint = endpoint
	if err := r.q.Translate(endpoint.Binding, endpoint.Dialect); err != nil {
		return unreadable(err)
	}
	return nil
}

// Describe reads what Request.Store wrote.
func Describe(stored []byte) (call.Action, error) {
	q, err := wire.UnmarshalRequest(stored)
	if err != nil {
		return call.Action{}, err
	}
	return (&request{q: q}).Action(), nil
}

// Restore reads what Request.Store wrote, as a request that hopguard sends under its own call's id.
func (a *Adapter) Restore(stored []byte, agent *config.Agent, callID string) (call.Request, error) {
	q, err := wire.UnmarshalRequest(stored)
	if err != nil {
		return nil, err
	}
	r := &request{adapter: a, agent: agent, q: q.Unattended(callID)}
	return r, r.route()
}

// Notification reads a push notification. It returns the Cleaner for it, too.
func (a *Adapter) Notification(body []byte) (call.Output, func(call.Treatment) call.Cleaner, error) {
	e, err := wire.ParseNotification(body, a.Config.Limits.JSONDepth)
	if err != nil {
		return call.Output{}, nil, call.Refuse(call.BadRequest, "the notification is not an A2A task, message or event").WithStatus(http.StatusBadRequest).Because(err)
	}
	return output(e, true, ""), (&request{adapter: a, q: &wire.Request{}}).Cleaner, nil
}

// NotificationBody returns a cleaned notification as a webhook gets it.
func NotificationBody(p call.Piece, to call.Webhook) (body []byte, contentType string) {
	return p.(piece).Notification(wire.PushConfig(to))
}

// NotificationResponder answers the agent that sent a notification.
func NotificationResponder(w http.ResponseWriter, callID string) call.Responder {
	q := &wire.Request{Binding: wire.REST}
	return &responder{writer: wire.NewWriter(w, q), q: q, callID: callID}
}
