package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"regexp"
	"slices"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/httpbody"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/internal/protocol/sse"
)

// A client makes hopguard's own requests to a server: those that open a link, and those of a survey.
type client struct {
	roundTrip func(*http.Request) (*http.Response, error)
	endpoint  string
	stdio     bool
	limits    config.Limits
}

var (
	jsonType  = []string{typeJSON}
	bothTypes = []string{typeJSON + ", " + typeSSE}
)

// newRequest returns a request on a link. m is nil unless it is a POST.
func (c client) newRequest(ctx context.Context, verb string, link *Link, m *node) (*http.Request, error) {
	var body io.Reader
	if m != nil {
		body = bytes.NewReader(m.JSON())
	}
	req, err := http.NewRequestWithContext(ctx, verb, c.endpoint, body)
	if err != nil {
		return nil, err
	}
	req.GetBody = nil // it would keep the body in memory for as long as the reply lasts
	h := req.Header
	h["Accept"] = bothTypes
	if m != nil {
		h["Content-Type"] = jsonType
	}
	if link.Version != "" {
		h.Set(versionHeader, link.Version)
	}
	if link.ID != "" {
		h.Set(sessionHeader, link.ID)
	}
	if link.Version == statelessVersion && m != nil {
		h.Set(methodHeader, m.Get("method").Text())
	}
	if c.stdio {
		h.Set(LinkHeader, link.Name)
	}
	return req, nil
}

// errGone says that the server no longer knows a link, and so has not taken the request.
var errGone = fmt.Errorf("%w: its session has ended", call.ErrNotActed)

// A statusError is an answer that is not in MCP's terms.
type statusError struct{ status int }

func (e statusError) Error() string {
	return fmt.Sprintf("HTTP %d, and not an answer in MCP's terms", e.status)
}

// An rpcError is a server's error in answer to one of hopguard's own requests.
type rpcError struct{ code, message string }

func (e rpcError) Error() string { return fmt.Sprintf("error %.20s: %.200q", e.code, e.message) }

// Many servers answer 400 for a session that they have forgotten, where MCP says 404.
var aboutSession = regexp.MustCompile(`(?i)session[ _-]?id|(invalid|unknown|expired|no) session|session (not|has|is|expired)|not initialized`)

// checkStatus returns the error that a response's status stands for, if it is
// not the answer to its request. It then closes the response.
func checkStatus(resp *http.Response, link *Link) error {
	switch status := resp.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		resp.Body.Close()
		return fmt.Errorf("%w: HTTP %d", call.ErrCredential, status)
	case link.ID == "" || status != http.StatusNotFound && status != http.StatusBadRequest:
		return nil
	}
	start, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10)) // what is cut off fails to parse later
	resp.Body.Close()
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(start)), int64(len(start))
	m, err := parseReply(start, 0)
	answered := err == nil && m.id != nil && !m.id.Is('n') // the server has read the request, and so may have acted
	if aboutSession.Match(start) || resp.StatusCode == http.StatusNotFound && !answered {
		return errGone
	}
	return nil
}

func isStream(resp *http.Response) bool {
	mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	return mediaType == typeSSE && resp.StatusCode/100 == 2
}

// tell sends a notification or a response.
func (c client) tell(ctx context.Context, link *Link, m *node) error {
	resp, err := c.do(ctx, http.MethodPost, link, m)
	if err != nil {
		return err
	}
	resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return statusError{resp.StatusCode}
	}
	return nil
}

func (c client) do(ctx context.Context, verb string, link *Link, m *node) (*http.Response, error) {
	req, err := c.newRequest(ctx, verb, link, m)
	if err != nil {
		return nil, err
	}
	resp, err := c.roundTrip(req)
	if err != nil {
		return nil, err
	}
	return resp, checkStatus(resp, link)
}

// ask sends a request, and returns its result and the response's headers.
func (c client) ask(ctx context.Context, link *Link, method string, params *node) (*node, http.Header, error) {
	resp, err := c.do(ctx, http.MethodPost, link, newMessage(newID(), method, params))
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	m, err := c.readResponse(ctx, link, resp)
	switch {
	case err != nil:
		return nil, nil, err
	case m.fail != nil:
		return nil, nil, rpcError{m.fail.Get("code").Text(), m.fail.Get("message").Text()}
	}
	return m.result, resp.Header, nil
}

func (c client) readResponse(ctx context.Context, link *Link, resp *http.Response) (*message, error) {
	body, size, err := httpbody.Inflate(resp)
	if err != nil {
		return nil, err
	}
	if !isStream(resp) {
		raw, err := httpbody.ReadAll(body, size, c.limits.Body)
		if err != nil {
			return nil, err
		}
		m, err := parseReply(raw, c.limits.JSONDepth)
		if err != nil || !m.isResponse() {
			return nil, statusError{resp.StatusCode}
		}
		return m, nil
	}
	// The limit is on the whole stream, so that a flood of notifications ends it.
	for events := sse.NewReader(io.LimitReader(body, c.limits.Body), c.limits.Event); ; {
		event, err := events.Next()
		if err != nil {
			return nil, httpbody.Unexpected(err)
		}
		if event.Data == nil {
			continue
		}
		m, err := parseReply(event.Data, c.limits.JSONDepth)
		if err != nil || m.isResponse() {
			return m, err
		}
		if m.isRequest() {
			c.answerFor(ctx, link, m)
		}
	}
}

// answerFor answers a server's request that no caller will see, so that the server does not wait.
func (c client) answerFor(ctx context.Context, link *Link, m *message) {
	answer := errorMember(codeNoMethod, "hopguard does not pass this request on", nil)
	switch m.method {
	case ping:
		answer = member("result", object())
	case elicitation:
		answer = member("result", object(text("action", "cancel")))
	}
	_ = c.tell(ctx, link, envelope(member("id", m.id), answer)) // if this fails, so will the request that it is part of
}

// sessionID is the form that MCP gives one.
var sessionID = regexp.MustCompile(`^[!-~]{0,1000}$`)

// handshake opens link, and returns the result of initialize.
func (c client) handshake(ctx context.Context, link *Link, params *node) (*node, error) {
	result, headers, err := c.ask(ctx, link, initialize, params)
	if err != nil {
		return nil, fmt.Errorf("initialize: %w", err)
	}
	id, version := headers.Get(sessionHeader), result.Get("protocolVersion").Text()
	known := slices.Index(sessionVersions, version)
	if known < 0 || !sessionID.MatchString(id) {
		return nil, errors.New("initialize: the answer has no version of MCP that hopguard speaks, or a malformed session id")
	}
	link.ID, link.Version = id, sessionVersions[known]
	return result, c.tell(ctx, link, newMessage(nil, initialized, nil))
}

// end tells the server that a link is over. One that does not hear of it ends the session by itself in time.
func (c client) end(ctx context.Context, link *Link) {
	if link.ID == "" && !c.stdio {
		return
	}
	if resp, err := c.do(ctx, http.MethodDelete, link, nil); err == nil {
		resp.Body.Close()
	}
}

func tooLarge(err error) error {
	if errors.Is(err, jsontree.ErrTooLarge) || errors.Is(err, sse.ErrTooLarge) {
		return fmt.Errorf("%w: %w", call.ErrReplyTooLarge, err)
	}
	return err
}
