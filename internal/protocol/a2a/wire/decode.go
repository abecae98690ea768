package wire

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"
)

// Detect tells a request's binding without reading its body. The result is
// enough to write a refusal, and has Op on REST and gRPC if the path is known.
// path is the escaped path after the agent's public URL.
func Detect(r *http.Request, path string) *Request {
	accept, contentType := r.Header.Get("Accept"), r.Header.Get("Content-Type")
	q := &Request{
		acceptsSSE: strings.Contains(accept, typeSSE),
		a2aJSON:    strings.HasPrefix(contentType, typeA2AJSON) || strings.HasPrefix(accept, typeA2AJSON),
	}
	v1 := strings.HasPrefix(r.Header.Get(versionHeader), "1")
	switch {
	case strings.HasPrefix(contentType, typeGRPC):
		q.Binding = GRPC
		if method, ok := strings.CutPrefix(path, grpcService); ok && operations[Op(method)] != nil {
			q.Op = Op(method)
		}
	case path != "" && path != "/":
		q.Binding = REST
		q.route(r.Method, path, v1)
	case !v1:
		q.Dialect = JSONRPC03
	}
	return q
}

// Decode reads the whole body of the request that q was detected from, and goes
// on referring to it. Its error is a *Fault, and q then holds as much as is known.
// A JSON-RPC method that A2A does not define is decoded as an extension.
func (q *Request) Decode(r *http.Request, body []byte, depth int) error {
	params, err := [...]func(*Request, *http.Request, []byte, int) (*node, error){
		JSONRPC: (*Request).decodeJSONRPC, REST: (*Request).decodeREST, GRPC: (*Request).decodeGRPC,
	}[q.Binding](q, r, body, depth)
	if err != nil {
		return err
	}
	if err := checkVersion(r); err != nil {
		return err
	}
	if err := q.readParams(params); err != nil {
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
	// Any other type is one that a web page may post from a visitor's browser
	// with no preflight, to a listener that takes its address for an identity.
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

// maxMethod bounds the name of an extension's method, which goes on record.
const maxMethod = 128

func (q *Request) decodeJSONRPC(r *http.Request, body []byte, depth int) (*node, error) {
	if r.Method != http.MethodPost {
		return nil, &Fault{Code: CodeInvalidRequest, Status: http.StatusMethodNotAllowed, Message: "a JSON-RPC call is a POST"}
	}
	n, err := parseBody(r, body, depth)
	if err != nil {
		return nil, err
	}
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
