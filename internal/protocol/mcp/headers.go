package mcp

import (
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
)

// The headers of Streamable HTTP, as net/http spells them.
const (
	versionHeader   = "Mcp-Protocol-Version"
	sessionHeader   = "Mcp-Session-Id"
	lastEventHeader = "Last-Event-Id"
	methodHeader    = "Mcp-Method"
	nameHeader      = "Mcp-Name"
	paramPrefix     = "Mcp-Param-"
	// LinkHeader tells the transport of a server on stdio which process a request is for.
	LinkHeader = "Hopguard-Link"

	typeJSON = "application/json"
	typeSSE  = "text/event-stream"
)

func mismatch(message string) error { return invalid(codeHeaders, http.StatusBadRequest, message) }

// checkHeaders refuses headers that say something else than the body. Whatever
// routes or limits by them would see another request than the one that was checked.
func (r *request) checkHeaders(headers http.Header) error {
	if !r.stateless || r.id == nil {
		return nil
	}
	if values := headers[methodHeader]; len(values) != 1 || values[0] != r.method.name {
		return mismatch("the Mcp-Method header must be the request's method")
	}
	if r.method.names == "" {
		return nil
	}
	if name, ok := headerValue(headers[nameHeader]); !ok || name != r.message.params.Get(r.method.names).Text() {
		return mismatch("the Mcp-Name header must be the request's params." + r.method.names)
	}
	return nil
}

// readParamHeaders checks the headers that mirror a tool's arguments, and keeps them for the server.
func (r *request) readParamHeaders(headers http.Header, tool *tool, arguments *node) error {
	for header, path := range tool.mirrored {
		if !mirrors(headers[header], argumentAt(arguments, path)) {
			return mismatch("the " + header + " header must be the argument that it stands for")
		}
	}
	for name, values := range headers {
		if strings.HasPrefix(name, paramPrefix) {
			if r.paramHeaders == nil {
				r.paramHeaders = http.Header{}
			}
			r.paramHeaders[name] = values[:1]
		}
	}
	return nil
}

func argumentAt(argument *node, path []string) *node {
	for _, name := range path {
		_ = argument.Open() // it has been parsed once; if it is too large, the argument counts as absent
		argument = argument.Get(name)
	}
	return argument
}

// mirror returns the headers for a call that hopguard makes itself.
func (t *tool) mirror(arguments *node) http.Header {
	headers := http.Header{}
	for header, path := range t.mirrored {
		if argument := argumentAt(arguments, path); argument != nil {
			headers.Set(header, encodeHeader(argument.Text()))
		}
	}
	return headers
}

func mirrors(values []string, argument *node) bool {
	if argument == nil || argument.Is('n') {
		return len(values) == 0
	}
	value, ok := headerValue(values)
	if ok && argument.Is('0') && value != argument.Text() { // 42.0 is 42
		inHeader, err := strconv.ParseFloat(value, 64)
		inBody, _ := strconv.ParseFloat(argument.Text(), 64)
		return err == nil && inHeader == inBody
	}
	return ok && value == argument.Text()
}

const encodedPrefix, encodedSuffix = "=?base64?", "?="

// headerValue decodes a header that must be there once.
func headerValue(values []string) (_ string, ok bool) {
	if len(values) != 1 {
		return "", false
	}
	encoded, hasPrefix := strings.CutPrefix(values[0], encodedPrefix)
	encoded, hasSuffix := strings.CutSuffix(encoded, encodedSuffix)
	if !hasPrefix || !hasSuffix {
		return values[0], true
	}
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	return string(decoded), err == nil
}

// encodeHeader is the reverse of headerValue.
func encodeHeader(value string) string {
	unsafe := func(r rune) bool { return r < ' ' || r > '~' }
	if strings.ContainsFunc(value, unsafe) || value != strings.TrimSpace(value) || strings.HasPrefix(value, encodedPrefix) {
		return encodedPrefix + base64.StdEncoding.EncodeToString([]byte(value)) + encodedSuffix
	}
	return value
}
