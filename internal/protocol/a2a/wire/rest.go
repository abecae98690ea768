package wire

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"
)

// restPath returns the pattern of an operation's path, less any tenant and prefix.
func restPath(op Op, d Dialect) string {
	if op == ExtendedCard && d == REST03 {
		return "/card"
	}
	return operations[op].path
}

// oldCardPath is where A2A 0.2 had the extended card. Python 0.3 clients still get it there.
const oldCardPath = "/agent/authenticatedExtendedCard"

// route finds the operation of a REST request. A path under /v1 is 0.3, unless the
// caller says that it speaks 1.0: then v1 is a tenant.
func (q *Request) route(verb, path string, says10 bool) {
	q.verb = verb
	rest, underV1 := strings.CutPrefix(path, "/v1/")
	switch {
	case verb == http.MethodGet && path == oldCardPath:
		q.Op, q.Dialect, q.client.fetch = ExtendedCard, REST03, false
	case underV1 && !says10:
		q.Dialect = REST03
		q.match("/" + rest)
	case !q.match(path):
		if tenant, rest := cutSegment(path); rest != "" && q.match(rest) {
			q.path.tenant = unescape(tenant)
		}
	}
	q.Tenant = q.path.tenant
}

// match sets the operation and the ids if the path is that of an operation.
func (q *Request) match(path string) bool {
	// Get comes after Subscribe, or it would take "ID:subscribe" for a task's id.
	for _, op := range [...]Op{Send, Stream, Subscribe, Cancel, Get, List, PushCreate, PushGet, PushList, PushDelete, ExtendedCard} {
		// The specification has Subscribe as a GET in one place and a POST in another.
		if q.verb != operations[op].verb && (op != Subscribe || q.verb != http.MethodGet) {
			continue
		}
		if found, ok := matchPath(restPath(op, q.Dialect), path); ok {
			q.Op, q.path = op, found
			return true
		}
	}
	return false
}

func matchPath(pattern, path string) (found names, ok bool) {
	for pattern != "" && path != "" {
		var want, have string
		want, pattern = cutSegment(pattern)
		have, path = cutSegment(path)
		if action, isTask := strings.CutPrefix(want, "{task}"); isTask {
			id, ok := strings.CutSuffix(have, action)
			if !ok || id == "" {
				return found, false
			}
			found.task = unescape(id)
		} else if want == "{config}" {
			found.config = unescape(have)
		} else if want != have {
			return found, false
		}
	}
	return found, pattern == path
}

// cutSegment splits "/a/b" into "a" and "/b".
func cutSegment(path string) (segment, rest string) {
	if i := strings.IndexByte(path[1:], '/'); i >= 0 {
		return path[1 : i+1], path[i+1:]
	}
	return path[1:], ""
}

// unescape decodes a path segment. One that is not validly escaped becomes "/",
// which no id may be.
func unescape(segment string) string {
	s, err := url.PathUnescape(segment)
	if err != nil {
		return "/"
	}
	return s
}

var errUnsafeSegment = errors.New("an id or tenant in a REST path must be text with no slash, and not only dots")

// fitsInPath reports whether each id stays one segment of a path. A server on the
// way may decode "..%2F" and arrive at another owner's task.
func (q *Request) fitsInPath() bool {
	for _, id := range [...]string{q.TaskID, q.ConfigID, q.Tenant} {
		if id == "." || id == ".." || strings.ContainsAny(id, `/\`) || !utf8.ValidString(id) || checkID(id) != nil {
			return false
		}
	}
	return true
}

func (q *Request) decodeREST(r *http.Request, body []byte, depth int) (*node, error) {
	if q.Op == "" {
		return nil, &Fault{Code: CodeUnknownMethod, Message: "A2A has no such method and path: the agent's card lists its endpoints"}
	}
	params := object()
	if r.Method == http.MethodPost && len(body) > 0 {
		var err error
		params, err = parseBody(r, body, depth)
		if err != nil || !params.Is('{') {
			return params, err
		}
	}
	// Copilot Studio posts JSON-RPC calls to /v1/message:stream, whatever their method.
	if q.Op.Sends() && params.Get("jsonrpc") != nil && params.Get("method") != nil {
		if q.path.tenant == "v1" {
			q.path.tenant = ""
		}
		q.Binding, q.Op, q.Tenant, q.Dialect = JSONRPC, "", q.path.tenant, rpcDialect(r)
		return q.readEnvelope(params)
	}
	if r.URL.RawQuery == "" {
		return params, nil
	}
	if err := q.readQuery(r.URL.Query(), params); err != nil {
		return nil, fault(CodeInvalidParams, err)
	}
	return params, nil
}

// readQuery adds to params the query parameters that are fields of the operation.
// Any other is left behind: it may be the caller's API key.
func (q *Request) readQuery(query url.Values, params *node) error {
	s := paramShape(q.Op, q.Dialect)
	for name, values := range query {
		i, _ := s.find(name)
		if i < 0 || s[i].role != roleTenant && q.verb == http.MethodPost {
			continue
		}
		if len(values) > 1 {
			return &shapeError{s[i].spellings[0], "is in the query twice"}
		}
		switch value := values[0]; {
		case value == "":
		case !utf8.ValidString(value):
			return &shapeError{s[i].spellings[0], "must be UTF-8"}
		case s[i].role == roleTenant:
			if err := agree(&q.path.tenant, value, "tenant"); err != nil {
				return err
			}
		case s[i].kind == 't':
			b, err := strconv.ParseBool(value)
			if err != nil {
				return &shapeError{s[i].spellings[0], "must be true or false"}
			}
			params.Set(boolean(name, b))
		default:
			params.Set(text(name, value))
		}
	}
	return nil
}

// restCall sets the verb and URL of a REST request to the agent, and returns its body, if it has one.
func (q *Request) restCall(out *http.Request, op Op, d Dialect, params *node) ([]byte, error) {
	if !q.fitsInPath() {
		return nil, errUnsafeSegment
	}
	path := restPath(op, d)
	// Escaping leaves no brace in an id, so an id cannot be taken for the other placeholder.
	path = strings.Replace(path, "{task}", url.PathEscape(q.TaskID), 1)
	path = strings.Replace(path, "{config}", url.PathEscape(q.configID(d)), 1)
	if d == REST03 {
		path = "/v1" + path
	} else if q.Tenant != "" {
		path = "/" + url.PathEscape(q.Tenant) + path
	}
	u := out.URL
	u.RawPath = strings.TrimSuffix(u.EscapedPath(), "/") + path
	u.Path = unescape(u.RawPath)

	out.Method = operations[op].verb
	if op == Subscribe && q.verb == http.MethodGet {
		out.Method = http.MethodGet
	}
	if out.Method == http.MethodPost {
		return params.JSON(), nil
	}
	for _, inPath := range [...]string{"tenant", "id", "taskId", "name", "parent", "configId"} {
		params.Take(inPath)
	}
	if params.First() != nil {
		query := u.Query()
		for c := range params.Children() {
			query.Set(c.Name(), c.Text())
		}
		u.RawQuery = query.Encode()
	}
	return nil, nil
}
