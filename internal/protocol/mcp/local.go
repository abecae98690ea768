package mcp

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// This file has what hopguard answers by itself: all that is about the caller's
// session, and whatever an agent asks for nobody. None of it reaches the server.

// answerLocally returns nil if the request is for the server.
func (r *request) answerLocally(ctx context.Context, party call.Party) (*piece, error) {
	accepted := &piece{status: http.StatusAccepted}
	switch r.method.name {
	case initialize:
		return r.openSession(ctx, party)
	case discover:
		return r.discovery(), nil
	case ping:
		return r.ownResult(object()), nil
	case initialized:
		return accepted, nil
	case endSession:
		return &piece{status: http.StatusNoContent}, r.adapter.Memory.EndSession(ctx, r.session.ID)
	case setLevel:
		if r.session != nil {
			if err := r.adapter.Memory.SetLevel(ctx, r.session.ID, r.message.params.Get("level").Text()); err != nil {
				return nil, err
			}
		}
	case cancelled:
		here := r.adapter.Flights.cancel(r.flightKey(party, r.message.params.Get("requestId").Raw()))
		if here || r.stateless || r.server.MCP.Stdio() { // only a request through another replica is left
			return accepted, nil
		}
	case respond:
		if id := r.message.id; strings.HasPrefix(id.Text(), ownRequestPrefix) {
			if r.message.result.Get("action").Text() != "accept" {
				r.adapter.Flights.cancel(r.flightKey(party, id.Raw()))
			}
			return accepted, nil
		}
	}
	switch {
	case !party.Alone:
		return nil, nil
	case r.id == nil:
		return accepted, nil
	case r.method.name == toolsList:
		return r.ownResult(r.uncached(object(r.listPinned()))), nil
	case r.method.lists != "": // the server's words would have nobody to taint
		return r.ownResult(r.uncached(object(member(r.method.lists, jsontree.Array())))), nil
	}
	return r.ownResult(object()), nil
}

func (r *request) flightKey(party call.Party, id []byte) flightKey {
	if r.session == nil {
		return flightKey{party.Owner, string(id)}
	}
	return flightKey{r.session.ID, string(id)}
}

// discovery answers server/discover. For a server that has only sessions, that is an
// error with none of the stateless revision's codes, which makes a client fall back to initialize.
func (r *request) discovery() *piece {
	if !r.catalog.Stateless {
		noMethod := errorMember(codeNoMethod, "this server does not speak MCP "+statelessVersion+"; open a session with initialize", nil)
		return &piece{message: envelope(noMethod), status: http.StatusBadRequest, final: true, wordless: true}
	}
	return r.ownResult(r.uncached(r.introduction(r.catalog.StatelessCapabilities, r.catalog.versions("supportedVersions"))))
}

func (r *request) openSession(ctx context.Context, party call.Party) (*piece, error) {
	params := r.message.params
	version := params.Get("protocolVersion").Text()
	if !slices.Contains(sessionVersions, version) || version > r.catalog.Version {
		version = r.catalog.Version
	}
	params.Set(text("protocolVersion", version))
	params.Take("_meta") // it is about this request, and links are opened for other users' requests

	capabilities := params.Get("capabilities")
	s := &Session{Owner: party.SessionOwner, Shared: party.SessionOwner != party.Owner, Params: params.JSON(), Answers: r.answers(capabilities), ShowsURLs: showsURLs(capabilities)}
	_, _ = rand.Read(s.ID[:])
	if !party.Alone {
		s.Opener = party.Subject
	}
	for _, handle := range r.header {
		s.Handles = append(s.Handles, r.handleKey(handle))
	}
	p := r.ownResult(r.introduction(r.catalog.Capabilities, text("protocolVersion", version), literal("serverInfo", r.catalog.serverInfo)))
	p.session = s.ID.Hex()
	return p, r.adapter.Memory.OpenSession(ctx, s)
}

// answers reports whether a client takes any request that the server may make.
func (r *request) answers(capabilities *node) bool {
	return capabilities.Get("elicitation") != nil || capabilities.Get("roots") != nil || r.server.MCP.Sampling && capabilities.Get("sampling") != nil
}

// introduction returns the result of initialize or server/discover, with the given members.
func (r *request) introduction(rawCapabilities []byte, members ...*node) *node {
	capabilities, err := jsontree.Parse(rawCapabilities, jsontree.Options{})
	if err != nil || !capabilities.Is('{') {
		capabilities = object()
	}
	if tools := capabilities.Get("tools"); tools.Is('{') {
		tools.Set(jsontree.Bool("listChanged", true)) // the list changes when the operator accepts a tool
	}
	result := object(append(members, member("capabilities", capabilities))...)
	if r.catalog.instructions != "" {
		result.Append(text("instructions", r.catalog.instructions))
	}
	return result
}

// listPinned lists the tools that the server would list, by name. Cleaning puts their definitions in.
func (r *request) listPinned() *node {
	answers := r.session != nil && r.session.Answers || r.answers(r.message.params.Get("_meta").Get(metaCapabilities))
	unlisted := map[string]bool{}
	for _, name := range r.catalog.ForAnswerers {
		unlisted[name] = !answers
	}
	var tools []*node
	for _, name := range r.catalog.Listed {
		if !unlisted[name] {
			tools = append(tools, text("", name))
		}
	}
	return member("tools", jsontree.Array(tools...))
}

// uncached adds what the stateless revision demands of a list.
func (r *request) uncached(result *node) *node {
	if r.stateless {
		result.Set(jsontree.Int("ttlMs", 0))
		result.Set(text("cacheScope", "private"))
	}
	return result
}

// ownResult returns a response that has none of the server's words but those that are pinned.
func (r *request) ownResult(result *node) *piece {
	if r.stateless {
		if result.Get("resultType") == nil {
			result.Set(text("resultType", "complete"))
		}
		metaOf(result).Set(literal(metaServerInfo, r.catalog.serverInfo))
	}
	return &piece{message: envelope(member("result", result)), final: true, wordless: true}
}

// A localReply implements call.Reply.
type localReply struct{ piece *piece }

func (l *localReply) Status() int          { return l.piece.httpStatus() }
func (l *localReply) Streaming() bool      { return false }
func (l *localReply) Headers() http.Header { return nil }
func (l *localReply) Close()               {}

func (l *localReply) Next() (call.Output, error) {
	if l.piece == nil {
		return call.Output{}, io.EOF
	}
	out := call.Output{Piece: l.piece, Trusted: true, EndsTurn: true, Last: true}
	l.piece = nil
	return out, nil
}
