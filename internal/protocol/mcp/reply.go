package mcp

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/httpbody"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/internal/protocol/sse"
)

// A reader is how far a conversation has read its server's answer.
type reader struct {
	status    int
	streaming bool
	queue     []call.Output // to be returned before anything more is read
	ended     bool

	body   io.Closer
	raw    *bufio.Reader // what events reads from, before it is metered
	events *sse.Reader   // nil if the server streams nothing
	ready  chan struct{} // closed when raw has more; nil if nobody is waiting for that
	// lastEvent is the server's id of the latest event, and retry its wait before a stream is resumed.
	lastEvent string
	retry     time.Duration

	side    chan *message   // from the link's own stream
	changed <-chan struct{} // the accepted tools
}

func (c *conversation) Status() int          { return max(c.status, http.StatusOK) }
func (c *conversation) Streaming() bool      { return c.streaming }
func (c *conversation) Headers() http.Header { return nil }

// drainWait bounds the wait for the end of a stream that has brought its response. A connection is only used again after that.
const drainWait = 20 * time.Millisecond

func (c *conversation) Close() {
	if c.ended && c.events != nil && c.ready == nil {
		late := time.AfterFunc(drainWait, func() { c.hangUp(nil) })
		_, _ = c.raw.Discard(1 << 10)
		late.Stop()
	}
	c.hangUp(nil)
	if c.body != nil {
		c.body.Close()
	}
	for _, cleanup := range c.cleanups {
		cleanup()
	}
}

// begin starts to read the server's answer. Unless that is a stream, it reads all of it.
func (c *conversation) begin(resp *http.Response) error {
	r := c.request
	c.body = resp.Body
	switch status := resp.StatusCode; {
	case isStream(resp) && (r.id != nil || r.verb == http.MethodGet):
		if r.verb == http.MethodGet { // a client waits for the headers before it goes on
			c.queue = append(c.queue, keepAlive(&piece{}))
		}
		return c.readEvents(resp)
	case r.verb == http.MethodGet && r.id == nil && status != http.StatusConflict:
		c.listenToNobody() // the server offers no stream
		return nil
	case r.id == nil && status/100 == 2:
		c.status = http.StatusAccepted
		c.queue = []call.Output{{Piece: &piece{status: c.status}, Trusted: true, EndsTurn: true, Last: true}}
		return nil
	case r.id == nil:
		return statusError{status}
	}
	body, size, err := httpbody.Inflate(resp)
	if err == nil {
		body, err = c.permit.Meter(body, size)
	}
	if err != nil {
		return err
	}
	raw, err := httpbody.ReadAll(body, size, c.limits.Body)
	if err != nil {
		return err
	}
	m, err := parseReply(raw, c.limits.JSONDepth)
	switch {
	case errors.Is(err, jsontree.ErrTooLarge):
		return err
	case err != nil || !m.isResponse():
		return statusError{resp.StatusCode}
	case !c.answersRequest(m):
		return errors.New("the response has another id than its request")
	}
	out, err := c.response(m, resp.StatusCode)
	if err == nil {
		c.status, c.queue = out.Piece.(*piece).httpStatus(), []call.Output{out}
	}
	return err
}

func (c *conversation) readEvents(resp *http.Response) error {
	body, _, err := httpbody.Inflate(resp)
	if err != nil {
		return err
	}
	const leastBuffer = 16 // it is only there to wait on
	c.raw = bufio.NewReaderSize(body, leastBuffer)
	metered, err := c.permit.Meter(c.raw, httpbody.UnknownSize)
	c.body, c.streaming, c.events = resp.Body, true, sse.NewReader(metered, c.limits.Event)
	return err
}

// listenToNobody makes the reply a stream that only tells of newly accepted tools.
func (c *conversation) listenToNobody() {
	c.streaming, c.queue = true, []call.Output{keepAlive(&piece{})}
	if c.request.method.name == listen {
		c.queue = []call.Output{c.acknowledge(object(jsontree.Bool("toolsListChanged", true)))}
	}
}

func keepAlive(p *piece) call.Output {
	p.streamed = true
	return call.Output{Piece: p, Kind: call.KeepAlive, Trusted: true}
}

func (c *conversation) Next() (call.Output, error) {
	for !c.ended {
		if len(c.queue) == 0 {
			if err := c.read(); err != nil && !c.wasCancelled() {
				return call.Output{}, tooLarge(err)
			}
			continue
		}
		out := c.queue[0]
		c.queue[0] = call.Output{} // or a stream that falls silent would keep its last event in memory
		c.queue, c.ended = c.queue[1:], out.Last
		return out, nil
	}
	return call.Output{}, io.EOF
}

// read waits for one thing to happen, and queues what the caller is to get of it, if anything.
func (c *conversation) read() error {
	if c.events != nil && (c.side == nil && c.changed == nil || c.events.Begun()) {
		return c.readEvent()
	}
	if c.events != nil && c.ready == nil {
		raw, ready := c.raw, make(chan struct{})
		c.ready = ready
		go func() {
			_, _ = raw.Peek(1) // an error is met again by the next read
			close(ready)
		}()
	}
	select {
	case <-c.ready:
		c.ready = nil
		return c.readEvent()
	case m := <-c.side:
		return c.pass(m, sse.Event{})
	case <-c.changed:
		c.changed = c.request.catalog.Changed()
		if c.request.method.name != listen || c.filter.Get("toolsListChanged").Is('t') {
			c.queue = append(c.queue, c.wordless(newMessage(nil, toolsChange, c.subscriptionParams())))
		}
		return nil
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}

func (c *conversation) readEvent() error {
	event, err := c.events.Next()
	if errors.Is(err, io.EOF) {
		return c.streamEnded()
	}
	if err != nil {
		return err
	}
	if event.ID != "" {
		c.lastEvent = event.ID
	}
	if ms, err := strconv.ParseUint(event.Retry, 10, 31); err == nil {
		c.retry = time.Duration(ms) * time.Millisecond
	}
	if event.Data == nil {
		c.queue = append(c.queue, keepAlive(c.asEvent(&piece{}, event)))
		return nil
	}
	m, err := parseReply(event.Data, c.limits.JSONDepth)
	if err != nil {
		return err
	}
	return c.pass(m, event)
}

// pass queues a message of a stream, or a keep-alive in place of one that the caller is not to get.
func (c *conversation) pass(m *message, event sse.Event) error {
	out, err := c.output(m)
	if err != nil {
		return err
	}
	if out.Piece == nil {
		out = keepAlive(&piece{})
	}
	c.asEvent(out.Piece.(*piece), event)
	c.queue = append(c.queue, out)
	return nil
}

func (c *conversation) asEvent(p *piece, event sse.Event) *piece {
	p.streamed = true
	if event.Retry != "" {
		p.retry = c.retry
	}
	if r := c.request; event.ID != "" && r.session != nil && !r.unattended {
		id := r.followUp(c.party.Owner, jsontree.Quote(event.ID))
		id.Method, id.Request, id.Sent = r.answered().name, r.id, c.sentID
		p.eventID = r.seal(eventID, id)
	}
	return p
}

// endStream ends the reply with no response. state is how that leaves the request.
func (c *conversation) endStream(state string) {
	c.streaming = true
	c.queue = append(c.queue, call.Output{Piece: &piece{streamed: true}, Trusted: true, EndsTurn: true, Last: true, State: call.State{Name: state}})
}

// streamEnded deals with a stream that has ended before its response, as MCP lets one that can be resumed.
func (c *conversation) streamEnded() error {
	r := c.request
	resumable := c.lastEvent != "" || r.resumes != nil
	switch {
	case r.id == nil || r.method.name == listen:
		c.endStream("")
		return nil
	case (resumable || c.retry > 0) && r.session != nil && !r.unattended:
		c.endStream("working")
		return nil
	case !resumable:
		return errors.New("the server's stream ended before its response")
	}
	// The caller cannot resume it, so hopguard does.
	const leastWait = 100 * time.Millisecond
	select {
	case <-time.After(max(c.retry, leastWait)):
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
	c.body.Close()
	req, err := c.newStream(c.ctx, c.lastEvent)
	if err != nil {
		return err
	}
	resp, err := c.roundTrip(req)
	if err != nil {
		return fmt.Errorf("resuming the server's stream: %w", err)
	}
	if !isStream(resp) {
		resp.Body.Close()
		return fmt.Errorf("resuming the server's stream: %w", statusError{resp.StatusCode})
	}
	return c.readEvents(resp)
}

// maxSideEvent is small, because a side stream is not metered. It brings questions and log lines.
const maxSideEvent = 1 << 20

// openSideStream listens to the link's own stream for as long as the request lasts. Many
// servers send their questions there, and in a shared session the caller does not listen for this user.
func (c *conversation) openSideStream() {
	r := c.request
	if r.session == nil || !r.session.Answers || r.session.Opener == c.party.Subject || !r.method.inRounds || c.link.ID == "" || c.stdio {
		return
	}
	ctx, stop := context.WithCancel(c.ctx)
	c.cleanups = append(c.cleanups, stop)
	req, err := c.newStream(ctx, "")
	if err != nil {
		return
	}
	late := time.AfterFunc(time.Second, stop) // some servers send no headers before their first event
	resp, err := c.roundTrip(req)
	late.Stop()
	if err != nil {
		return
	}
	if !isStream(resp) { // it has no such stream, or that is open already
		resp.Body.Close()
		return
	}
	side, depth := make(chan *message), c.limits.JSONDepth
	c.side = side
	go func() {
		defer resp.Body.Close()
		for events := sse.NewReader(resp.Body, maxSideEvent); ; {
			event, err := events.Next()
			if err != nil {
				return
			}
			if m, err := parseReply(event.Data, depth); err == nil && !m.isResponse() {
				select {
				case side <- m:
				case <-ctx.Done():
					return
				}
			}
		}
	}()
}

// answersRequest reports whether m is the response to the request. An error may have no id, if the server could not read it.
func (c *conversation) answersRequest(m *message) bool {
	if c.sentID == nil || m.id == nil || m.id.Is('n') {
		return c.sentID != nil && m.fail != nil
	}
	return sameValue(m.id, c.sentID) || m.fail != nil && !c.streaming
}

func sameValue(n *node, raw []byte) bool {
	other := literal("", raw)
	return n != nil && n.Kind() == other.Kind() && (slices.Equal(n.Raw(), raw) || n.Text() == other.Text())
}
