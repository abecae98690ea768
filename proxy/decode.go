package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/a2a/inspect"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/targets"
)

const maxReferences = 100

// decode reads and parses the request, and refuses what no caller may ask for.
func (c *Call) decode() error {
	body, err := c.readBody(c.p.Config.Limits.Body)
	if err != nil {
		return err
	}
	if err := c.in.Decode(c.r, body, c.p.Config.Limits.JSONDepth); err != nil {
		return unreadable(err)
	}
	c.message = c.in
	if c.agent == nil {
		if err := c.routeByTenant(); err != nil {
			return err
		}
	}

	q := c.in
	switch {
	case q.Op.Extension() && !slices.Contains(c.agent.Methods, string(q.Op)):
		return invalid(wire.CodeUnknownMethod, "the method is not one of A2A's, and the operator has not listed it in `methods`")
	case !c.card.Push && (q.Op == wire.PushCreate || q.Op == wire.PushGet || q.Op == wire.PushList || q.Op == wire.PushDelete):
		return invalid(wire.CodePushUnsupported, "the agent's card does not offer push notifications")
	case len(q.References) > maxReferences:
		return invalid(wire.CodeInvalidParams, fmt.Sprintf("a message may refer to at most %d tasks", maxReferences))
	}
	if q.Push != nil {
		if err := c.p.checkWebhook(q.Push); err != nil {
			return invalid(wire.CodeInvalidParams, err.Error())
		}
	}
	if c.rec.Findings, err = inspect.Outgoing(q, c.agent.MediaTypes); err != nil {
		return invalid(wire.CodeInvalidParams, err.Error())
	}
	if _, _, err := c.findEndpoint(q); err != nil {
		return err
	}
	if q.Op.Streams() {
		return c.takeStream()
	}
	return nil
}

func unreadable(err error) refusal {
	fault, ok := errors.AsType[*wire.Fault](err)
	if !ok {
		return invalid(wire.CodeInvalidRequest, "the request could not be read").because(err)
	}
	r := refusal{fault: *fault}
	if r.fault.Reason = badRequest; fault.Status == http.StatusRequestEntityTooLarge {
		r.fault.Reason = tooLarge
	}
	return r
}

// routeByTenant finds the agent of a gRPC call, whose served card gives its name as the tenant.
func (c *Call) routeByTenant() error {
	name, _, _ := strings.Cut(c.in.Tenant, "/")
	a := c.p.Agents.Get(name)
	if name == "" && len(c.p.served) == 1 {
		a = c.p.served[0]
	}
	if a == nil || a.URL == "" {
		return refuse(notFound, "set the request's tenant to the one in the agent's card").withStatus(http.StatusNotFound)
	}
	if c.agent, c.card = a, a.Card(); c.card == nil {
		return errNoCard
	}
	return c.admit()
}

// findEndpoint picks the agent's interface for a request, and the tenant to send there.
func (c *Call) findEndpoint(q *wire.Request) (endpoint *url.URL, tenant string, err error) {
	tenant = q.Tenant
	if name, rest, _ := strings.Cut(tenant, "/"); q.Binding == wire.GRPC && !c.p.Config.Single && name == c.agent.Name {
		tenant = rest
	}
	endpoint, tenant, err = c.card.Endpoint(q.Binding, q.Dialect, tenant)
	switch {
	case err == nil:
		return endpoint, tenant, nil
	case errors.Is(err, targets.ErrTenant):
		// Another tenant may be another agent behind the same endpoint, with other rules.
		return nil, "", invalid(wire.CodeInvalidParams, "the tenant is not one that the agent's card lists")
	case errors.Is(err, targets.ErrVersion):
		return nil, "", invalid(wire.CodeVersion, "the agent does not speak this version of A2A on this binding; see its card")
	}
	return nil, "", invalid(wire.CodeUnsupported, "the agent does not speak this binding; see its card")
}
