package mcp

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// This file says what each message of a server's is: whose output, and whether the
// caller gets it at all. A message counts as wordless, and taints nobody, only if it is built anew here.

// A piece implements call.Piece.
type piece struct {
	message *node // nil if only a status, or an event's id, is sent
	final   bool  // it is the response, which gets the caller's id when it is sent
	// wordless says that hopguard built it, and that it needs no cleaning.
	wordless bool

	status  int    // 0 for 200
	session string // the id of one that has just been opened

	streamed bool
	eventID  string
	retry    time.Duration
}

func (p *piece) httpStatus() int { return cmp.Or(p.status, http.StatusOK) }

func (p *piece) Store() []byte { return p.JSON() }

func (p *piece) JSON() []byte {
	if p.message == nil {
		return nil
	}
	return p.message.JSON()
}

func (p *piece) Text() string {
	if !p.final {
		return ""
	}
	result := p.message.Get("result")
	var texts []string
	for _, block := range textsOf(result) {
		texts = append(texts, block.Text())
	}
	if len(texts) == 0 {
		return string(cmp.Or(result.Get("structuredContent"), result, p.message.Get("error")).JSON())
	}
	return strings.Join(texts, "\n")
}

// textsOf returns the text of each text block in a tool's result.
func textsOf(result *node) (texts []*node) {
	for block := range result.Get("content").Children() {
		if block.Get("type").Text() == "text" && block.Get("text").Is('"') {
			texts = append(texts, block.Get("text"))
		}
	}
	return texts
}

// answered returns the method whose response the request waits for.
func (r *request) answered() method {
	if r.resumes != nil {
		return methods[r.resumes.Method]
	}
	return r.method
}

// output returns an Output with no Piece for a message that the caller is not to get.
func (c *conversation) output(m *message) (call.Output, error) {
	switch {
	case m.isResponse() && c.answersRequest(m):
		return c.response(m, 0)
	case m.isResponse():
		return call.Output{}, nil
	case m.isRequest():
		return c.serverRequest(m)
	case c.request.unattended:
		return call.Output{}, nil
	}
	return c.notification(m)
}

func (c *conversation) wordless(message *node) call.Output {
	return call.Output{Piece: &piece{message: message, wordless: true, streamed: true}, Trusted: true}
}

func (c *conversation) serverRequest(m *message) (call.Output, error) {
	r := c.request
	if !r.mayAsk(m.method) || r.unattended || r.stateless {
		if c.link.Version != statelessVersion {
			c.answerFor(c.ctx, c.link, m)
		}
		return call.Output{}, nil
	}
	id := ownText("id", c.sealRequestID(m.id))
	if m.method == rootsList {
		return c.wordless(newMessage(id, rootsList, nil)), nil
	}
	m.root.Set(id)
	_, err := c.showTask(m.params.Get("_meta").Get(metaRelatedTask).Get("taskId"))
	return call.Output{Piece: &piece{message: m.root}}, err
}

func (c *conversation) sealRequestID(theirs *node) string {
	return c.request.seal(requestID, c.request.followUp(c.party.Owner, theirs.Raw()))
}

func (c *conversation) notification(m *message) (call.Output, error) {
	r, said := c.request, call.Output{Piece: &piece{message: m.root}}
	if meta := m.params.Get("_meta"); r.method.name == listen && meta.Is('{') {
		meta.Set(literal(metaSubscription, r.id))
	}
	switch m.method {
	case toolsChange:
		r.catalog.Stale(nil)
		fallthrough
	case "notifications/prompts/list_changed", "notifications/resources/list_changed":
		return c.wordless(newMessage(nil, m.method, c.subscriptionParams())), nil
	case "notifications/subscriptions/acknowledged":
		return c.acknowledge(m.params.Get("notifications")), nil
	case progress:
		return c.progress(m), nil
	case cancelled:
		if id := m.params.Get("requestId"); !r.stateless && len(id.Raw()) > 0 {
			return c.wordless(newMessage(nil, cancelled, object(text("requestId", c.sealRequestID(id))))), nil
		}
	case "notifications/tasks", "notifications/tasks/status":
		task, err := c.showTask(m.params.Get("taskId"))
		if err != nil || task == nil {
			return call.Output{}, err
		}
		if err := spelt(m.params, "taskId", "inputRequests", "result"); err != nil {
			return call.Output{}, err
		}
		return r.ofTool(said, task.Tool, m.params), c.checkInputRequests(m.params)
	case "notifications/message", "notifications/resources/updated", "notifications/elicitation/complete":
		_, err := c.showTask(m.params.Get("_meta").Get(metaRelatedTask).Get("taskId"))
		return said, err
	}
	return call.Output{}, nil
}

// progress passes on only that of this request, where the stream answers one. In a shared session another token is another user's.
func (c *conversation) progress(m *message) call.Output {
	if c.request.verb == http.MethodPost && !sameValue(m.params.Get("progressToken"), c.token) {
		return call.Output{}
	}
	params := object(literal("progressToken", c.token))
	for n := range m.params.Children() {
		switch {
		case n.Name() == "progressToken" && c.token != nil:
		case (n.Name() == "progress" || n.Name() == "total") && n.Is('0'):
			params.Append(member(n.Name(), n))
		default:
			return call.Output{Piece: &piece{message: m.root}}
		}
	}
	return c.wordless(newMessage(nil, progress, params))
}

// subscriptionParams returns the params that tie a notification to a subscriptions/listen, or nil.
func (c *conversation) subscriptionParams() *node {
	if c.request.method.name != listen {
		return nil
	}
	return object(member("_meta", object(literal(metaSubscription, c.request.id))))
}

// acknowledge tells the caller which of the notifications that it asked for are granted, in its own words.
func (c *conversation) acknowledge(granted *node) call.Output {
	params := c.subscriptionParams()
	if params == nil {
		return call.Output{}
	}
	agreed := object()
	for asked := range c.filter.Clone().Children() {
		theirs := granted.Get(asked.Name())
		if theirs == nil || theirs.Is('f') {
			continue
		}
		listed := map[string]bool{}
		for item := range theirs.Children() {
			listed[item.Text()] = true
		}
		asked.Remove(func(item *node) bool { return !listed[item.Text()] })
		if asked.Name() == "taskIds" {
			for id := range asked.Children() {
				id.SetText(c.taskKey(id.Text()).Hex())
			}
		}
		agreed.Prepend(member(asked.Name(), asked))
	}
	params.Append(member("notifications", agreed))
	return c.wordless(newMessage(nil, "notifications/subscriptions/acknowledged", params))
}

// response describes the server's answer. status is that of HTTP, or 0 in a stream.
func (c *conversation) response(m *message, status int) (call.Output, error) {
	r := c.request
	m.root.Take("id")
	m, err := r.withoutSecrets(m)
	if err != nil {
		return call.Output{}, err
	}
	if m.fail != nil {
		return r.failure(m, status), nil
	}
	result := m.result
	if err := spelt(result, "resultType", "inputRequests", "requestState", "nextCursor", "task", "taskId", "tasks", "content", "contents", "result"); err != nil {
		return call.Output{}, err
	}
	if cursor := result.Take("nextCursor"); cursor.Is('"') {
		result.Set(ownText("nextCursor", r.sealCursor(c.party.Owner, cursor)))
	}
	if err := cmp.Or(c.checkInputRequests(result), c.mapTasks(result)); err != nil {
		return call.Output{}, err
	}
	if result.Get("resultType").Text() == "input_required" {
		c.sealRound(result)
	}
	if r.stateless && result.Get("resultType") == nil {
		result.Set(text("resultType", "complete"))
	}
	switch answered := r.answered(); {
	case result.Get("cacheScope") != nil:
		result.Set(text("cacheScope", "private")) // it has been filtered and fenced for this caller
	case r.translates() && (answered.lists != "" || answered.names == "uri"):
		r.uncached(result)
	}
	return r.success(m), nil
}

// sealCursor seals a cursor for the method that the caller will send it with.
func (r *request) sealCursor(owner call.Key, cursor *node) string {
	lister := *r
	lister.method = r.answered()
	return lister.seal(cursorID, issued{Owner: owner, Theirs: cursor.Raw()})
}

var errForeignTask = errors.New("the server answered about a task that is not this caller's")

// mapTasks puts hopguard's ids of tasks in place of the server's.
func (c *conversation) mapTasks(result *node) (err error) {
	switch answered := c.request.answered(); {
	case answered.name == toolsCall && result.Get("task").Get("taskId").Is('"'):
		err = c.noteTask(result.Get("task").Get("taskId"))
	case answered.name == toolsCall && result.Get("resultType").Text() == "task" && result.Get("taskId").Is('"'):
		err = c.noteTask(result.Get("taskId"))
	case answered.name == tasksList: // a server may list everyone's
		result.Get("tasks").Remove(func(row *node) bool {
			task, failed := c.showTask(row.Get("taskId"))
			err = cmp.Or(err, failed)
			return task == nil
		})
	case answered.names == "taskId" && result.Get("taskId") != nil:
		task, failed := c.showTask(result.Get("taskId"))
		if failed == nil && (task == nil || task.Tool != c.request.tool) {
			return errForeignTask
		}
		err = failed
	}
	if err == nil {
		_, err = c.showTask(result.Get("_meta").Get(metaRelatedTask).Get("taskId"))
	}
	if err != nil {
		return call.AsRefusal(err)
	}
	return nil
}

func (r *request) success(m *message) call.Output {
	out := call.Output{Piece: &piece{message: m.root, final: true}, EndsTurn: true, Last: true}
	switch answered := r.answered(); {
	case answered.name == toolsList:
		out.Piece, out.Trusted = r.ownResult(r.toolNames(m.result)), true
	case answered.name == listen:
		out.Piece, out.Trusted = r.ownResult(object(member("_meta", object(literal(metaSubscription, r.id))))), true
	case r.tool != "":
		return r.ofTool(out, r.tool, m.result)
	case saysNothing(m.result, answered.lists):
		m.result.Take("_meta")
		out.Piece, out.Trusted = r.ownResult(member("", m.result)), true
	}
	return out
}

// saysNothing reports whether a result is a bare acknowledgement or an empty list, _meta aside.
func saysNothing(result *node, list string) bool {
	for n := range result.Children() {
		switch name := n.Name(); {
		case name == "_meta", name == "cacheScope", name == "resultType" && n.Text() == "complete", name == "ttlMs" && n.Is('0'):
		case name == list && list != "" && (n.Is('n') || n.Is('[') && n.First() == nil):
		default:
			return false
		}
	}
	return true
}

// toolNames keeps only the names from a page of tools. Cleaning puts the accepted definitions in.
func (r *request) toolNames(result *node) *node {
	var names []*node
	unknown := map[string]jsontext.Value{}
	for definition := range result.Get("tools").Children() {
		if name := definition.Get("name").Text(); r.catalog.Has(name) {
			names = append(names, text("", name))
		} else if servable(definition) {
			unknown[strings.Clone(name)] = definition.Canonical()
		}
	}
	if len(unknown) > 0 {
		r.catalog.Stale(unknown)
	}
	return r.uncached(object(member("tools", jsontree.Array(names...)), member("nextCursor", result.Get("nextCursor"))))
}

// ofTool makes out a tool's output. said is its result, or the task that may hold its result.
func (r *request) ofTool(out call.Output, tool string, said *node) call.Output {
	if said.Get("inputRequests").First() != nil { // questions are the server's, whatever the tool's result is
		out.State.Name = "input-required"
		return out
	}
	out.Tool, out.Trusted = tool, r.catalog.Settings(tool).Trusted()
	result := said
	if said.Get("taskId") != nil && said.Get("result").Is('{') {
		result = said.Get("result")
	}
	switch {
	case result.Get("isError").Is('t'):
		out.State = call.State{Name: "failed", Failed: true}
	case result.Get("taskId") != nil || result.Get("task").Is('{') || result.Get("requestState") != nil:
		out.State.Name = "working"
	case out.Last:
		out.State.Name = "completed"
		fallthrough
	default:
		out.Structured = func() jsontext.Value { return r.structured(result) }
	}
	return out
}

// structured returns a result's structuredContent, or else its text if that is wholly JSON.
func (r *request) structured(result *node) jsontext.Value {
	if content := result.Get("structuredContent"); content != nil && !content.Is('n') {
		return content.JSON()
	}
	if texts := textsOf(result); len(texts) == 1 {
		if readings, err := jsontree.Readings(texts[0].Text(), r.adapter.Config.Limits.JSONDepth); err == nil && len(readings) == 1 {
			return readings[0]
		}
	}
	if r.pays && result.Get("id") != nil { // ACP's specification has the checkout itself as the result
		return result.JSON()
	}
	return nil
}

func (r *request) failure(m *message, status int) call.Output {
	code, _ := strconv.Atoi(m.fail.Get("code").Text())
	p := &piece{message: m.root, final: true, status: r.statusOf(code)}
	if r.stateless && slices.Contains([]int{http.StatusBadRequest, http.StatusNotFound}, status) {
		p.status = status
	}
	out := call.Output{Piece: p, Kind: call.Failure, EndsTurn: true, Last: true}
	switch {
	case code == codeNoMethod || r.answered().name == toolsList:
		// Clients try methods as they start. That must not taint them before they have read anything.
		p.message, p.wordless, out.Trusted = envelope(errorMember(code, "the server refused the request, or does not have this method", nil)), true, true
	case r.tool != "" && code != codeNeedsURL:
		out.Tool, out.Trusted = r.tool, r.catalog.Settings(r.tool).Trusted()
	}
	return out
}

func (r *request) Replay(stored []byte) (call.Output, error) {
	m, err := parseReply(stored, 0)
	switch {
	case err != nil:
		return call.Output{}, err
	case m.fail != nil:
		return r.failure(m, 0), nil
	}
	return r.success(m), nil
}
