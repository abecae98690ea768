package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/store"
)

// extensionHeaders pass both ways. Besides them, only `headers.pass` and the trace headers reach an agent.
var extensionHeaders = []string{"A2a-Extensions", "X-A2a-Extensions"}

var replyHeaders = append([]string{"A2a-Version"}, extensionHeaders...)

// A source gives the events of the agent's reply.
type source interface {
	Streaming() bool
	Next() (*wire.Event, error)
	Close()
}

// forward sends the agent a request rebuilt from what was checked. It is sent once: a retry could pay twice.
func (c *Call) forward() (source, error) {
	if c.out.Op == wire.List {
		return c.listTasks()
	}
	if err := c.openRelay(); err != nil {
		return nil, err
	}
	if c.out.Op.Streams() || c.out.Op.Extension() {
		c.watchStream()
	}
	req, err := c.upstream(c.ctx, c.out)
	if err != nil {
		return nil, err
	}
	// An agent may think for minutes. Meanwhile nothing here may keep the body alive.
	c.in.DropBody()
	c.out.DropBody()
	c.message = c.out
	if req.ContentLength > largeBody {
		req.Body = &sentBody{req.Body, c.giveMemoryBack}
	} else {
		c.giveMemoryBack()
	}
	resp, err := c.agent.Transport(c.out).RoundTrip(req)
	if err != nil {
		return nil, c.failed(err)
	}
	c.status = resp.StatusCode
	c.passReplyHeaders(resp.Header)
	reply, err := c.readReply(c.out, resp)
	if err != nil {
		return nil, c.failed(err)
	}
	if reply.Streaming() { // it may stay open for hours, beside thousands of others
		c.r.Header, resp.Request.Header, c.from.Token, c.found = nil, nil, "", store.Found{}
	}
	return reply, nil
}

func (c *Call) readReply(q *wire.Request, resp *http.Response) (*wire.Reply, error) {
	l := c.p.Config.Limits
	meter := func(body io.Reader, size int64) (io.Reader, error) {
		switch {
		case size < 0:
			return &countedBody{Reader: body, c: c, overdraw: q.Op.Acts()}, nil
		case size > largeBody && size <= l.Body:
			return body, c.takeMemory(size, q.Op.Acts())
		}
		return body, nil
	}
	return wire.ReadReply(q, resp, wire.Limits{Body: l.Body, Event: l.Event, Depth: l.JSONDepth, Meter: meter})
}

func (c *Call) upstream(ctx context.Context, q *wire.Request) (*http.Request, error) {
	req, err := q.Upstream(ctx, c.endpoint)
	if err != nil {
		return nil, err
	}
	h := req.Header
	for _, names := range [][]string{extensionHeaders, c.agent.Headers.Pass} {
		for _, name := range names {
			if values := c.r.Header.Values(name); len(values) > 0 {
				h[http.CanonicalHeaderKey(name)] = values
			}
		}
	}
	for _, place := range c.card.KeyPlaces() { // the caller's key, should `headers.pass` name its header
		h.Del(place.Name)
	}
	// What hopguard vouches for is set last, over anything that the caller sent under the same name.
	h["User-Agent"] = userAgent
	c.injectTrace(h)
	if baggage := c.baggage(); baggage != "" {
		h.Set("Baggage", baggage)
	}
	if name := c.agent.Headers.Subject; name != "" {
		h.Set(name, c.p.Verifier.Sub(c.from.Subject))
	}
	if mode := c.agent.Credential.Mode; mode == config.Static || mode == config.ClientCredentials {
		c.card.Present(req, c.secret)
	} else {
		h["Authorization"] = []string{"Bearer " + c.secret}
	}
	return req, nil
}

var userAgent = []string{"hopguard"}

// passReplyHeaders passes names of extensions and versions, and nothing that could be a sentence.
func (c *Call) passReplyHeaders(from http.Header) {
	for _, name := range replyHeaders {
		for _, value := range from[name] {
			words := strings.ReplaceAll(value, ", ", ",")
			if len(words) <= 2048 && !strings.ContainsFunc(words, func(r rune) bool { return r <= ' ' || r > '~' }) {
				c.w.Header().Add(name, value)
			}
		}
	}
}

// failed puts into words an error that came from the agent's side.
func (c *Call) failed(err error) error {
	if r, ok := errors.AsType[refusal](context.Cause(c.ctx)); ok { // hopguard itself ended the stream
		return r
	}
	if r, ok := errors.AsType[refusal](err); ok {
		return r
	}
	if slow, ok := errors.AsType[net.Error](err); ok && slow.Timeout() {
		return refuse(upstreamFailed, "the agent did not answer in time").withStatus(http.StatusGatewayTimeout).because(err)
	}
	switch {
	case errors.Is(err, wire.ErrCredential):
		return c.rejected()
	case errors.Is(err, wire.ErrTooLarge):
		return refuse(upstreamFailed, "the agent's reply is larger than hopguard's limit").because(err)
	}
	return errAgent.because(err)
}
