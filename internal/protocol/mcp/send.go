package mcp

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A conversation is one request's dealings with its server. It implements call.Reply.
type conversation struct {
	client
	request *request
	permit  call.Permit
	party   call.Party

	// calling lasts as long as the call. ctx also ends when the caller cancels the request.
	calling, ctx context.Context
	hangUp       context.CancelCauseFunc
	cleanups     []func()

	link *Link
	// What is kept of the message once it has been sent.
	sentID    jsontext.Value
	token     jsontext.Value // for progress
	arguments []byte         // their hash, for a next round
	filter    *node          // of subscriptions/listen

	reader
}

var errCancelled = errors.New("the caller has cancelled the request")

func (r *request) Send(ctx context.Context, permit call.Permit) (call.Reply, error) {
	party := permit.Party()
	listens := r.Action().Listens
	if !listens {
		local, err := r.answerLocally(ctx, party)
		if err != nil {
			return nil, call.AsRefusal(err)
		}
		if local != nil {
			return &localReply{local}, nil
		}
	}

	c := &conversation{request: r, permit: permit, party: party, calling: ctx}
	c.ctx, c.hangUp = context.WithCancelCause(ctx)
	c.client = client{
		endpoint: r.catalog.endpoint, stdio: r.server.MCP.Stdio(), limits: r.adapter.Config.Limits,
		roundTrip: func(req *http.Request) (*http.Response, error) { return permit.RoundTrip(req, call.Errand) },
	}
	if r.unattended { // with no caller to give up, a server could keep it going for ever
		late := time.AfterFunc(c.limits.FirstByte, func() { c.hangUp(context.DeadlineExceeded) })
		c.cleanups = append(c.cleanups, func() { late.Stop() })
	}
	c.prepare()
	var err error
	if party.Alone {
		c.listenToNobody()
	} else {
		err = c.send()
	}
	r.message = nil
	if err != nil && !c.wasCancelled() {
		c.Close()
		return nil, tooLarge(err)
	}
	if listens {
		c.changed = r.catalog.Changed()
	}
	return c, nil
}

// translates reports whether the caller speaks the stateless revision, and the server does not.
func (r *request) translates() bool { return r.stateless && !r.catalog.Stateless }

// prepare keeps what the reply is read by, and gives the request the id that the server will see.
func (c *conversation) prepare() {
	r := c.request
	if r.resumes != nil {
		c.sentID = r.resumes.Sent
	}
	if r.message == nil || r.id == nil {
		return
	}
	r.noteSecrets()
	params := r.message.params
	meta := params.Get("_meta")
	c.token = slices.Clone(meta.Get("progressToken").Raw())
	if filter := params.Get("notifications"); r.method.name == listen && filter != nil {
		c.filter, _ = jsontree.Parse(filter.JSON(), jsontree.Options{}) // a clone would keep the whole request in memory
	}
	if r.stateless && r.method.name == toolsCall {
		c.arguments = hashOf(params.Get("arguments"))
	}
	if r.translates() {
		dropMeta(params, aboutClient)
	}

	// A server matches replies to requests by id. With one id for two requests, a
	// caller could get one tool's result, and its taint, as that of another.
	unique := c.stdio || r.unattended || r.translates()
	if !r.stateless && !r.unattended {
		twin, remove := r.adapter.Flights.add(r.flightKey(c.party, r.id), func() { c.hangUp(errCancelled) })
		unique, c.cleanups = unique || twin, append(c.cleanups, remove)
	}
	c.sentID = r.id
	if unique {
		c.sentID = jsontree.Quote(r.callID)
		r.message.root.Set(literal("id", c.sentID))
	}
}

// smallRequest is the size up to which a request is kept until the server has
// answered, so that it can be sent on a new link if its own is gone.
const smallRequest = 32 << 10

func (c *conversation) send() error {
	if err := c.spendRound(); err != nil {
		return err
	}
	r := c.request
	// A response, or the rest of a reply, means nothing on a new link.
	movable := r.method.name != respond && (r.resumes == nil || r.id == nil)
	var gone *Link
	// Another replica may have replaced the link with one that is gone too.
	for triesLeft := 3; ; triesLeft-- {
		err := c.join(gone)
		if err == nil {
			err = c.sendOnce(gone != nil)
		}
		if !errors.Is(err, errGone) || !movable || triesLeft == 1 || r.message == nil && r.verb == http.MethodPost {
			return err
		}
		gone = c.link
	}
}

// join finds the user's link, or opens one.
func (c *conversation) join(gone *Link) error {
	r := c.request
	name := r.flightKey(c.party, nil).session.Hex() + "/" + c.party.Subject.Hex()
	if r.stateless && !r.translates() {
		c.link = &Link{Name: "stateless-" + name, Version: statelessVersion}
		return nil
	}
	link, done, err := r.adapter.Memory.Link(c.ctx, name, gone, func() (*Link, error) { return c.openLink(name) })
	if err != nil {
		return err
	}
	c.link, c.cleanups = link, append(c.cleanups, done)
	return c.passLevel()
}

func (c *conversation) openLink(name string) (*Link, error) {
	r := c.request
	params := object(text("protocolVersion", r.catalog.Version), member("capabilities", object()), member("clientInfo", clientInfo()))
	if s := r.session; s != nil {
		// The caller may have ended the session through another replica, a moment ago.
		current, err := r.adapter.Memory.Session(c.ctx, s.ID, true)
		if err != nil {
			return nil, call.AsRefusal(err)
		}
		if current == nil && !r.unattended {
			return nil, call.ErrNoSession
		}
		params, err = jsontree.Parse(s.Params, jsontree.Options{})
		if err != nil {
			return nil, err
		}
		r.limitCapabilities(params.Get("capabilities"), s.Shared)
	}
	link := &Link{Name: name, Server: r.server.Name, User: c.party.User, Opening: rand.Text()}
	if _, err := c.handshake(c.ctx, link, params); err != nil {
		c.end(c.calling, link)
		return nil, fmt.Errorf("opening a session: %w", err)
	}
	return link, nil
}

// passLevel tells the server the level of logging that was set before this link was opened, or for nobody.
func (c *conversation) passLevel() error {
	r := c.request
	if r.session == nil || r.session.Level == "" || r.method.name == setLevel {
		return nil
	}
	if told := c.link.level.Load(); told != nil && *told == r.session.Level {
		return nil
	}
	_, _, err := c.ask(c.ctx, c.link, setLevel, object(text("level", r.session.Level)))
	if _, refused := errors.AsType[rpcError](err); err != nil && !refused {
		return err
	}
	c.link.level.Store(&r.session.Level)
	return nil
}

func (c *conversation) sendOnce(moved bool) error {
	r := c.request
	for _, task := range r.tasks {
		if c.taskKey(task.ID) != task.key { // on this link the server's id may be another tool's task
			return call.ErrNotIssued
		}
	}
	req, err := c.outgoing(moved)
	if err != nil {
		return err
	}
	if req.ContentLength > smallRequest {
		// A tool may work for minutes, and meanwhile nothing here may keep a large body alive.
		// So the link is tried first, and the request cannot be sent again.
		if err := c.tryLink(); err != nil {
			return err
		}
		r.message = nil
	}
	c.openSideStream()
	lane := call.Unary
	if r.Action().Streams {
		lane = call.Streamed
	}
	resp, err := c.permit.RoundTrip(req, lane)
	if err == nil {
		err = checkStatus(resp, c.link)
	}
	if err != nil {
		return err
	}
	return c.begin(resp)
}

func (c *conversation) tryLink() error {
	if c.link.ID == "" {
		return nil
	}
	_, _, err := c.ask(c.ctx, c.link, ping, nil)
	if errors.Is(err, errGone) {
		return err
	}
	return nil // the request itself will show any other trouble
}

// outgoing builds the HTTP request. moved says that the link is not the one that the caller's events came from.
func (c *conversation) outgoing(moved bool) (*http.Request, error) {
	r := c.request
	if r.verb == http.MethodGet {
		var after string
		if r.resumes != nil && !moved {
			after = literal("", r.resumes.Theirs).Text()
		}
		return c.newStream(c.ctx, after)
	}
	req, err := c.newRequest(c.ctx, http.MethodPost, c.link, r.message.root)
	if err != nil || !r.stateless {
		return req, err
	}
	maps.Copy(req.Header, r.paramHeaders)
	req.Header.Set(methodHeader, r.method.name)
	if r.method.names != "" {
		req.Header.Set(nameHeader, encodeHeader(strings.Clone(r.message.params.Get(r.method.names).Text())))
	}
	return req, nil
}

// newStream returns the GET that opens the link's own stream, or that resumes one after an event.
func (c *conversation) newStream(ctx context.Context, after string) (*http.Request, error) {
	req, err := c.newRequest(ctx, http.MethodGet, c.link, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", typeSSE)
	if after != "" {
		req.Header.Set(lastEventHeader, after)
	}
	return req, nil
}

// wasCancelled reports whether the caller has cancelled the request. If so, it tells the server and ends the reply.
func (c *conversation) wasCancelled() bool {
	if !errors.Is(context.Cause(c.ctx), errCancelled) {
		return false
	}
	if c.link != nil && !c.stdio { // a pipe tells its process of any request that is given up
		_ = c.tell(c.calling, c.link, literal("", Cancellation(string(c.sentID)))) // it may have finished anyway
	}
	c.endStream("canceled")
	return true
}
