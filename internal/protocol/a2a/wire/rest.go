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

// route finds the operation of a REST request. /v1/... is 0.3 unless the caller
// says 1.0, where it is the tenant "v1".
func (q *Request) route(verb, path string, v1 bool) {
	path = strings.TrimSuffix(path, "/")
	q.verb = verb
	if rest, ok := strings.CutPrefix(path, "/v1/"); ok && !v1 {
		q.Dialect = REST03
		q.match("/" + rest)
	} else if !q.match(path) {
		if tenant, rest, ok := strings.Cut(strings.TrimPrefix(path, "/"), "/"); ok && q.match("/"+rest) {
			q.path.tenant = unescape(tenant)
		}
	}
	q.Tenant = q.path.tenant
}

func (q *Request) match(path string) bool {
	// Get comes after Subscribe, whose path it would take for an id.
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
			if found.task = unescape(id); !ok || id == "" {
				return found, false
			}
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
		if params, err = parseBody(r, body, depth); err != nil || !params.Is('{') {
			return params, err
		}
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
	s := schemas[q.Dialect].params[q.Op]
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

// restTarget sets the verb and URL of a REST request to the agent.
func (q *Request) restTarget(out *http.Request) error {
	if !q.fitsInPath() {
		return errUnsafeSegment
	}
	path := restPath(q.Op, q.Dialect)
	// Escaping leaves no brace in an id, so neither is replaced twice.
	path = strings.Replace(path, "{task}", url.PathEscape(q.TaskID), 1)
	path = strings.Replace(path, "{config}", url.PathEscape(q.ConfigID), 1)
	if q.Dialect == REST03 {
		path = "/v1" + path
	} else if q.Tenant != "" {
		path = "/" + url.PathEscape(q.Tenant) + path
	}
	u := out.URL
	u.RawPath = strings.TrimSuffix(u.EscapedPath(), "/") + path
	u.Path = unescape(u.RawPath)

	out.Method = operations[q.Op].verb
	if q.Op == Subscribe && q.verb == http.MethodGet {
		out.Method = http.MethodGet
	}
	if out.Method != http.MethodPost && q.rest != nil && q.rest.First() != nil {
		query := u.Query()
		for c := range q.rest.Children() {
			query.Set(c.Name(), c.Text())
		}
		u.RawQuery = query.Encode()
	}
	return nil
}
