package mcp

import (
	"context"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/identity"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// Decode implements call.Exchange.
func (x *Exchange) Decode(body []byte) (call.Request, error) {
	r, ctx, headers := x.request, x.r.Context(), x.r.Header
	r.catalog = r.adapter.Catalog(r.server.Name)
	if r.catalog == nil {
		return nil, call.ErrNoCard
	}
	r.header, _ = identity.SplitBaggage(headers["Baggage"])
	if err := r.readMessage(headers, body); err != nil {
		return nil, err
	}
	if err := r.joinSession(ctx, headers); err != nil {
		return nil, err
	}
	if err := r.readParams(ctx, headers); err != nil {
		return nil, err
	}
	return r, nil
}

// readMessage settles the revision and the method.
func (r *request) readMessage(headers http.Header, body []byte) error {
	switch r.verb {
	case http.MethodPost:
	case http.MethodGet:
		r.method = methods[openStream]
		return r.readVersion(headers, nil)
	case http.MethodDelete:
		r.method = methods[endSession]
		return r.readVersion(headers, nil)
	default:
		return invalid(codeInvalidRequest, http.StatusMethodNotAllowed, "MCP uses POST, GET and DELETE")
	}
	if mediaType, _, _ := mime.ParseMediaType(headers.Get("Content-Type")); mediaType != typeJSON {
		return invalid(codeInvalidRequest, http.StatusUnsupportedMediaType, "the Content-Type must be application/json")
	}
	m, err := parseRequest(body, r.adapter.Config.Limits.JSONDepth)
	if err != nil {
		return unreadable(err)
	}
	if m.isRequest() {
		r.id = slices.Clone(m.id.Raw())
	}
	meta := m.params.Get("_meta")
	if err := r.readVersion(headers, meta); err != nil {
		return err
	}
	if err := r.readMethod(m); err != nil {
		return err
	}
	err = errors.Join(
		spelt(m.params, "_meta", "name", "uri", "arguments", "task", "taskId", "cursor", "requestState", "inputResponses", "capabilities", "notifications"),
		spelt(meta, "baggage", metaCapabilities, metaRelatedTask))
	if err != nil {
		return unreadable(err)
	}
	if err := checkKept(m.params); err != nil {
		return err
	}
	r.message = m
	r.takeHandles(meta)
	return r.checkHeaders(headers)
}

// maxKept bounds, in bytes, each part of a request that stays in memory after the rest has been sent.
const maxKept = 64 << 10

func checkKept(params *node) error {
	meta := params.Get("_meta")
	for _, n := range []*node{params.Get("name"), params.Get("uri"), params.Get("notifications"), meta.Get("baggage"), meta.Get("progressToken")} {
		if n != nil && n.Size() > maxKept {
			return call.Refuse(call.TooLarge, fmt.Sprintf("the request's %s is larger than %d bytes", n.Name(), maxKept))
		}
	}
	return nil
}

func unreadable(err error) call.Refusal {
	switch {
	case errors.Is(err, jsontree.ErrTooLarge):
		return call.Refuse(call.TooLarge, "the request is "+err.Error())
	case errors.Is(err, jsontree.ErrSyntax):
		return invalid(codeParse, http.StatusBadRequest, "the body is "+err.Error())
	}
	return invalid(codeInvalidRequest, http.StatusBadRequest, err.Error())
}

func (r *request) readVersion(headers http.Header, meta *node) error {
	header, inBody := headers.Get(versionHeader), meta.Get(metaVersion)
	r.stateless = header == statelessVersion
	switch {
	case inBody != nil && inBody.Text() != header:
		return mismatch("the MCP-Protocol-Version header must be the version in _meta")
	case header != "" && !r.stateless && !slices.Contains(sessionVersions, header):
		data := object(text("requested", fmt.Sprintf("%.64s", header)), r.catalog.versions("supported"))
		return (&fault{code: codeVersion, message: "this version of MCP is not served", data: data}).refusal(http.StatusBadRequest)
	case r.stateless && r.id != nil && (inBody == nil || !meta.Get(metaCapabilities).Is('{')):
		return invalid(codeInvalidParams, http.StatusBadRequest, "params._meta must have "+metaVersion+" and "+metaCapabilities)
	}
	return nil
}

func (r *request) readMethod(m *message) error {
	found, needed := methods[m.method], withSessions
	if r.stateless {
		needed = stateless
	}
	switch {
	case m.isResponse() && !r.stateless:
		r.method = methods[respond]
	case !found.onTheWire() || found.era&needed == 0:
		return invalid(codeNoMethod, r.statusOf(codeNoMethod), "the method is not one that hopguard serves in this version of MCP")
	case strings.HasPrefix(found.name, "notifications/") != (m.id == nil):
		// Sent as a notification, a tool call could act and leave no result to check.
		return invalid(codeInvalidRequest, http.StatusBadRequest, "a request must have an id, and a notification none")
	default:
		r.method = found
	}
	r.join.Need = r.method.need
	return nil
}

// statusOf returns the HTTP status that goes with an error's code.
func (r *request) statusOf(code int) int {
	switch {
	case !r.stateless && r.id != nil:
		return http.StatusOK
	case r.stateless && code == codeNoMethod:
		return http.StatusNotFound
	case r.id == nil || code == codeHeaders || code == codeCapability || code == codeVersion:
		return http.StatusBadRequest
	}
	return http.StatusOK
}

// takeHandles moves hopguard's handles out of _meta.baggage. A server that had one could pass it on to an agent.
func (r *request) takeHandles(meta *node) {
	baggage := meta.Take("baggage")
	if !baggage.Is('"') {
		return
	}
	members := []string{strings.Clone(baggage.Text())}
	r.join.Handles, _ = identity.SplitBaggage(members)
	if others := identity.Baggage("", members); others != "" {
		meta.Set(text("baggage", others))
	}
}

// joinSession finds the session that the request names. A POST that names none is
// served too, as a server that keeps no sessions would serve it.
func (r *request) joinSession(ctx context.Context, headers http.Header) (err error) {
	r.join.Need = r.method.need
	named := headers.Get(sessionHeader)
	switch {
	case r.verb == http.MethodGet && (named == "" || r.stateless):
		return errOldTransport
	case r.verb == http.MethodDelete && (named == "" || r.stateless):
		return invalid(codeInvalidRequest, http.StatusBadRequest, "a DELETE must name its session in Mcp-Session-Id")
	case named != "" && !r.stateless && r.method.name != initialize:
		if id, ok := call.ParseKey(named); ok {
			r.session, err = r.adapter.Memory.Session(ctx, id, false)
		}
		if err != nil {
			return err
		}
		if r.session == nil {
			return call.ErrNoSession
		}
		r.join.Frozen = slices.ContainsFunc(r.header, func(handle string) bool { return slices.Contains(r.session.Handles, r.handleKey(handle)) })
	}
	r.handles = r.join.Handles
	if len(r.handles) == 0 {
		r.handles = r.header
	}
	return nil
}

func (r *request) handleKey(handle string) call.Key { return r.adapter.Name("handle", handle) }

// errNoTool is for a tool that is hidden, not accepted yet, or not there.
func errNoTool(name string) call.Refusal {
	refusal := call.Refusal{Reason: call.NotFound, Problem: call.InvalidParams, Status: http.StatusOK, Message: fmt.Sprintf("unknown tool %.128q", name)}
	return refusal.Because(fmt.Errorf("the tool %.128q is hidden, or is not among those that are accepted", name))
}

// readParams checks what the request names, and puts the server's ids in place of hopguard's.
func (r *request) readParams(ctx context.Context, headers http.Header) error {
	if r.message == nil {
		return r.readLastEvent(headers.Get(lastEventHeader))
	}
	if r.method.name == respond {
		return r.readResponse(ctx)
	}
	params := r.message.params
	if r.method.names != "" {
		named := params.Get(r.method.names)
		if !named.Is('"') {
			return call.Invalid(call.InvalidParams, "params."+r.method.names+" must be a string")
		}
		r.named = strings.Clone(named.Text())
	}
	if err := r.readByMethod(ctx, headers); err != nil {
		return err
	}
	if cursor := params.Get("cursor"); cursor != nil && !cursor.Is('n') {
		id, err := r.open(cursorID, cursor.Text())
		if err != nil {
			return err
		}
		params.Set(literal("cursor", id.Theirs))
	}
	r.limitCapabilities(params.Get("_meta").Get(metaCapabilities), false)
	if _, err := r.openTask(ctx, params.Get("_meta").Get(metaRelatedTask).Get("taskId")); err != nil {
		return err
	}
	return r.readRound(params)
}

var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

func (r *request) readByMethod(ctx context.Context, headers http.Header) error {
	params := r.message.params
	switch {
	case r.method.name == toolsCall:
		return r.readToolCall(headers)
	case r.method.name == initialize:
		return r.readInitialize()
	case r.method.name == setLevel && !slices.Contains(logLevels, params.Get("level").Text()):
		return call.Invalid(call.InvalidParams, "the level must be one of "+strings.Join(logLevels, ", "))
	case r.method.name == listen:
		if err := spelt(params.Get("notifications"), "taskIds"); err != nil {
			return unreadable(err)
		}
		for id := range params.Get("notifications").Get("taskIds").Children() {
			r.join.Need = call.NeedsChain
			if _, err := r.mustOpenTask(ctx, id); err != nil {
				return err
			}
		}
	case r.method.names == "taskId":
		task, err := r.mustOpenTask(ctx, params.Get("taskId"))
		if err != nil {
			return err
		}
		r.tool = task.Tool
	}
	return nil
}

func (r *request) mustOpenTask(ctx context.Context, id *node) (*Task, error) {
	task, err := r.openTask(ctx, id)
	if err == nil && task == nil {
		return nil, call.ErrNotIssued
	}
	return task, err
}

func (r *request) readInitialize() error {
	params := r.message.params
	switch {
	case !params.Get("protocolVersion").Is('"'):
		return call.Invalid(call.InvalidParams, "params.protocolVersion must be a string")
	case params.Size() > maxKept:
		return call.Refuse(call.TooLarge, fmt.Sprintf("the params of initialize are larger than %d bytes", maxKept))
	case r.catalog.Version == "":
		return call.Invalid(call.InvalidParams, "this server keeps no sessions, and speaks only MCP "+statelessVersion)
	}
	return nil
}

func (r *request) readToolCall(headers http.Header) error {
	params := r.message.params
	if r.catalog.tools[r.named] != nil {
		r.tool = r.named
	}
	tool := r.catalog.callable(r.named)
	if tool == nil {
		return errNoTool(r.named)
	}
	arguments := params.Get("arguments")
	if !objectOrAbsent(arguments) && !arguments.Is('n') {
		return call.Invalid(call.InvalidParams, "params.arguments must be an object")
	}
	if err := tool.shape.checkSpelling(arguments); err != nil {
		return call.Invalid(call.InvalidParams, err.Error())
	}
	if err := r.refuseCards(); err != nil {
		return err
	}
	r.asTask = !r.stateless && params.Get("task").Is('{') && tool.makesTasks
	r.readPatience(params)
	if !r.stateless {
		return nil
	}
	return r.readParamHeaders(headers, tool, arguments)
}

// readResponse takes the caller's answer to a request that a server made, or that hopguard made about a hold.
func (r *request) readResponse(ctx context.Context) error {
	m := r.message
	if strings.HasPrefix(m.id.Text(), ownRequestPrefix) {
		r.join.Need = call.IgnoresChain
		return nil
	}
	id, err := r.open(requestID, m.id.Text())
	if err != nil {
		return err
	}
	r.follow(id)
	m.root.Set(literal("id", id.Theirs))
	r.limitRoots(m.result)
	_, err = r.openTask(ctx, m.result.Get("_meta").Get(metaRelatedTask).Get("taskId"))
	return err
}

// readLastEvent makes a GET that resumes a stream a part of the request which that stream answers.
func (r *request) readLastEvent(sealed string) error {
	if sealed == "" || r.verb != http.MethodGet {
		return nil
	}
	id, err := r.open(eventID, sealed)
	if err != nil {
		return err
	}
	r.resumes, r.id = &id, id.Request
	if r.id != nil {
		r.follow(id)
	}
	return nil
}

// follow makes the request one of the chain, and about the tool, of an earlier one.
func (r *request) follow(id issued) {
	r.tool, r.handles = id.Tool, id.Handles
	r.join.Need, r.join.Handles, r.join.Frozen = call.NeedsChain, id.Handles, false
}
