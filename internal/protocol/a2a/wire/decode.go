package wire

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"
)

// A client is what a request's headers say about the program that sent it.
type client struct {
	acceptsSSE bool
	a2aJSON    bool // it uses A2A's own media type
	// The SDKs disagree about REST03, so there it matters which one is calling.
	fetch        bool // it uses fetch, as the JS SDK does in Node.js and in browsers
	doubleBase64 bool // see form
}

func clientOf(r *http.Request) client {
	accept, agent := r.Header.Get("Accept"), r.Header.Get("User-Agent")
	return client{
		acceptsSSE: strings.Contains(accept, typeSSE),
		a2aJSON:    strings.HasPrefix(r.Header.Get("Content-Type"), typeA2AJSON) || strings.HasPrefix(accept, typeA2AJSON),
		fetch:      r.Header.Get("Sec-Fetch-Mode") != "",
		// Go's 0.3 layer names its version, which tells it from another program written in Go.
		doubleBase64: strings.HasPrefix(agent, "python-httpx") || strings.HasPrefix(agent, "Java-http-client") ||
			strings.HasPrefix(agent, "Go-http-client") && r.Header.Get(versionHeader) != "",
	}
}

// CardDialect returns the dialect in which the caller reads an extended card. Over
// REST03 only the JS SDK reads ProtoJSON. The others expect the JSON-RPC spelling.
func (q *Request) CardDialect() Dialect {
	if q.Dialect == REST03 && !q.client.fetch {
		return JSONRPC03
	}
	return q.Dialect
}

// Detect tells a request's binding without reading its body. The result is
// enough to write a refusal, and has Op on REST and gRPC if the path is known.
// path is the escaped path after the agent's public URL.
func Detect(r *http.Request, path string) *Request {
	q := &Request{client: clientOf(r)}
	if strings.HasPrefix(r.Header.Get("Content-Type"), typeGRPC) {
		q.Binding = GRPC
		if method, ok := strings.CutPrefix(path, grpcService); ok && operations[Op(method)] != nil {
			q.Op = Op(method)
		}
		return q
	}
	path = strings.TrimSuffix(path, "/")
	if path != "" {
		q.Binding = REST
		q.route(r.Method, path, rpcDialect(r) == V1)
		// The Java SDK posts JSON-RPC to URL/TENANT.
		tenant, rest := cutSegment(path)
		if q.Op != "" || r.Method != http.MethodPost || rest != "" || strings.Contains(tenant, ":") {
			return q
		}
		q.Tenant, q.path.tenant = unescape(tenant), unescape(tenant)
	}
	q.Binding, q.Dialect = JSONRPC, rpcDialect(r)
	return q
}

// rpcDialect is the dialect of a JSON-RPC call until its method says better.
func rpcDialect(r *http.Request) Dialect {
	if strings.HasPrefix(r.Header.Get(versionHeader), "1") {
		return V1
	}
	return JSONRPC03
}

// Decode reads the whole body of the request that q was detected from. q goes on
// referring to body. The error is a *Fault, and q then holds as much as is known.
// A JSON-RPC method that A2A does not define is decoded as an extension.
func (q *Request) Decode(r *http.Request, body []byte, depth int) error {
	var params *node
	var err error
	switch q.Binding {
	case JSONRPC:
		params, err = q.decodeJSONRPC(r, body, depth)
	case REST:
		params, err = q.decodeREST(r, body, depth)
	case GRPC:
		params, err = q.decodeGRPC(r, body, depth)
	}
	if err != nil {
		return err
	}
	if err := checkVersion(r); err != nil {
		return err
	}
	if err := q.readParams(params); err != nil {
		return fault(CodeInvalidParams, err)
	}
	if err := q.readTexts(depth); err != nil {
		return fault(CodeInvalidParams, err)
	}
	if q.Binding == REST && !q.fitsInPath() {
		return fault(CodeInvalidParams, errUnsafeSegment)
	}
	return nil
}

// checkVersion refuses a version that hopguard cannot check. Beyond that the
// header is not believed: clients send one version's methods under the other's
// header, so the method or path chooses the dialect.
func checkVersion(r *http.Request) error {
	versions := r.Header[versionHeader]
	if len(versions) == 0 && r.URL.RawQuery != "" {
		versions = r.URL.Query()["A2A-Version"]
	}
	for _, version := range versions {
		major, rest, _ := strings.Cut(version, ".")
		minor, _, _ := strings.Cut(rest, ".")
		switch major + "." + minor {
		case ".", "1.", "1.0", "0.2", "0.3":
		default:
			return &Fault{Code: CodeVersion, Message: "A2A-Version must be 1.0 or 0.3"}
		}
	}
	return nil
}

// parseBody reads a JSON request body.
func parseBody(r *http.Request, body []byte, depth int) (*node, error) {
	// Some servers would inflate the body or read it as UTF-16, and so see
	// another request than the one that was checked.
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, &Fault{Code: CodeContentType, Message: "send the body uncompressed, with no Content-Encoding"}
	}
	// A web page can make a visitor's browser post other types with no preflight.
	// On an agent's listener, which needs no credential, the page would then act as that agent.
	if !isJSON(r.Header.Get("Content-Type")) {
		return nil, &Fault{Code: CodeContentType, Message: "Content-Type must be application/json, in UTF-8"}
	}
	n, err := parse(body, depth)
	if err != nil {
		return nil, fault(CodeParse, fmt.Errorf("request body: %w", err))
	}
	return n, nil
}

func isJSON(contentType string) bool {
	if contentType == typeJSON {
		return true
	}
	mediaType, params, err := mime.ParseMediaType(contentType)
	charset := strings.ToLower(params["charset"])
	return err == nil && (mediaType == typeJSON || mediaType == typeA2AJSON) &&
		(charset == "" || charset == "utf-8" || charset == "utf8")
}

// maxMethod bounds the name of an extension's method, which is written to the audit log.
const maxMethod = 128

func (q *Request) decodeJSONRPC(r *http.Request, body []byte, depth int) (*node, error) {
	if r.Method != http.MethodPost {
		return nil, &Fault{Code: CodeInvalidRequest, Status: http.StatusMethodNotAllowed, Message: "a JSON-RPC call is a POST"}
	}
	n, err := parseBody(r, body, depth)
	if err != nil {
		return nil, err
	}
	return q.readEnvelope(n)
}

// readEnvelope checks a JSON-RPC call, notes its id and method, and returns its params.
func (q *Request) readEnvelope(n *node) (*node, error) {
	if !n.Is('{') {
		return nil, fault(CodeInvalidRequest, errors.New("send one JSON-RPC object: batches are not supported"))
	}
	if id := n.Get("id"); id.Is('"') || id.Is('0') || id.Is('n') {
		q.id = bytes.Clone(id.Raw())
	} else if id != nil {
		return nil, fault(CodeInvalidRequest, errors.New("id must be a string or a number"))
	}
	if err := envelopeShape.check(n); err != nil {
		return nil, fault(CodeInvalidRequest, err)
	}
	n.Take("id")
	method := n.Take("method")
	if name := method.Text(); !method.Is('"') || name == "" || len(name) > maxMethod || checkID(name) != nil {
		return nil, fault(CodeInvalidRequest, errors.New("method must be the name of a method"))
	}
	if m, ok := methods[method.Text()]; ok {
		q.Op, q.Dialect = m.op, m.dialect
	} else {
		q.Op = Op(strings.Clone(method.Text()))
	}
	if version := n.Take("jsonrpc"); !version.Is('"') || version.Text() != "2.0" {
		return nil, fault(CodeInvalidRequest, errors.New(`jsonrpc must be "2.0"`))
	}
	q.envelope = n
	return n.Take("params"), nil
}

type method struct {
	op      Op
	dialect Dialect
}

// methods holds the JSON-RPC methods of both versions.
var methods = func() map[string]method {
	all := map[string]method{}
	for op, o := range operations {
		all[string(op)], all[o.method03] = method{op, V1}, method{op, JSONRPC03}
	}
	return all
}()
