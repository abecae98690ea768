package a2a

import (
	"context"
	"net/http"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
)

// maxKept is the largest request that is kept in memory while the agent's version
// is in doubt. Its memory no longer counts against the limits once it has been sent.
const maxKept = 256 << 10

func (r *request) Send(ctx context.Context, permit call.Permit) (call.Reply, error) {
	q := r.outgoing(permit.Names())
	req, err := q.Upstream(ctx, r.endpoint.URL)
	if err != nil {
		return nil, err
	}
	messageID := q.MessageID()
	// An agent may think for minutes. Meanwhile nothing here may keep a large body alive.
	r.q.DropBody()
	kept := r.endpoint.InDoubt && req.ContentLength <= maxKept
	if !kept {
		q.DropBody()
	}
	answer, err := r.exchange(permit, q, req)
	if err != nil {
		return nil, err
	}
	if r.endpoint.InDoubt {
		if actual := r.settleVersion(ctx, permit, answer); actual != r.endpoint.Dialect && kept {
			answer.Close()
			answer, err = r.sendAgain(ctx, permit, q, actual)
		}
	}
	if err != nil {
		return nil, err
	}
	answer.messageID = messageID
	return answer, nil
}

// outgoing returns a copy of the request that has the names which the agent knows.
func (r *request) outgoing(names call.Names) *wire.Request {
	q := r.q.Clone()
	q.Tenant, q.TaskID, q.ContextID, q.References = r.endpoint.Tenant, names.Task, names.Context, names.References
	q.ConfigID, q.Push = configID(q.ConfigID, r.q.TaskID, names.Task), nil
	if names.Webhook != nil {
		q.Push = new(wire.PushConfig(*names.Webhook))
		q.Push.ID = configID(q.Push.ID, r.q.TaskID, names.Task)
	}
	return q
}

// configID maps the id of a push configuration, which by default is the id of its
// task. For a message that was held, the caller and the agent know that task by different ids.
func configID(id, callersTask, agentsTask string) string {
	if id != "" && id == callersTask {
		return agentsTask
	}
	return id
}

func (r *request) exchange(permit call.Permit, q *wire.Request, req *http.Request) (*reply, error) {
	resp, err := permit.RoundTrip(req, Lane(q))
	if err != nil {
		return nil, err
	}
	l := r.adapter.Config.Limits
	events, err := wire.ReadReply(q, resp, wire.Limits{Body: l.Body, Event: l.Event, Depth: l.JSONDepth, Meter: permit.Meter})
	if err != nil {
		return nil, replyError(err)
	}
	return &reply{Reply: events, status: resp.StatusCode, headers: replyHeaders(resp.Header, q), request: r}, nil
}

// settleVersion returns the dialect that the agent speaks on JSON-RPC, going by
// its answer to a call in the one that the endpoint names.
//
// "Method not found" alone is no proof that the card is wrong, and that nothing
// was done: an agent may act, and then pass on another agent's error. So the agent
// must also fail to understand a harmless call in that dialect, and understand one in the other.
func (r *request) settleVersion(ctx context.Context, permit call.Permit, answer *reply) wire.Dialect {
	stated, other := r.endpoint.Dialect, wire.V1
	if stated == wire.V1 {
		other = wire.JSONRPC03
	}
	if !answer.Misunderstood() {
		r.card.Understood(stated)
		return stated
	}
	for _, d := range [...]wire.Dialect{stated, other} {
		probe := wire.NewProbe(wire.Endpoint{Binding: wire.JSONRPC, Dialect: d, Tenant: r.endpoint.Tenant})
		answer, err := r.sendAs(ctx, permit, probe)
		if err != nil {
			break
		}
		answer.Close()
		if !answer.Misunderstood() {
			r.card.Understood(d)
			return d
		}
	}
	return stated
}

// sendAgain sends a request that the agent did not understand, in the dialect that it does.
func (r *request) sendAgain(ctx context.Context, permit call.Permit, q *wire.Request, d wire.Dialect) (*reply, error) {
	if err := q.Translate(wire.JSONRPC, d); err != nil {
		return nil, unreadable(err)
	}
	return r.sendAs(ctx, permit, q)
}

func (r *request) sendAs(ctx context.Context, permit call.Permit, q *wire.Request) (*reply, error) {
	req, err := q.Upstream(ctx, r.endpoint.URL)
	if err != nil {
		return nil, err
	}
	q.DropBody()
	return r.exchange(permit, q, req)
}

// Lane returns the pool of connections that suits a request.
func Lane(q *wire.Request) call.Lane {
	switch {
	case q.AgentBinding() == wire.GRPC:
		return call.GRPC
	case q.Op.Streams():
		return call.Streamed
	}
	return call.Unary
}
