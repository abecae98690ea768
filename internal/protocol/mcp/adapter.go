// Package mcp is the adapter for the Model Context Protocol, over Streamable HTTP.
// It describes requests and replies in the terms of package call, and decides
// nothing about who may do what.
//
// A caller's session is with hopguard, which answers for it from what is pinned.
// Behind it, each user gets a link: a session of their own with the server, which
// is opened when they first need it and again whenever it has ended.
package mcp

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
	"github.com/hopguard/hopguard/internal/seal"
)

// Protocol is the adapter's name in records and in policy.
const Protocol = "mcp"

// An Adapter serves the servers of one configuration.
type Adapter struct {
	Config *config.Config
	// Catalog returns what is in force for a server, or nil.
	Catalog func(server string) *Catalog
	Memory  Memory
	Flights *Flights
	Sealer  seal.Sealer
	Name    call.Namer
}

// An Exchange is one HTTP request to a server, and its answer.
type Exchange struct {
	responder
	r *http.Request
}

// Open starts an exchange.
func (a *Adapter) Open(w http.ResponseWriter, r *http.Request, server *config.Agent, callID string) *Exchange {
	accept := strings.Join(r.Header["Accept"], ",")
	return &Exchange{r: r, responder: responder{
		w: w, takesStream: strings.Contains(accept, typeSSE),
		request: &request{adapter: a, server: server, callID: callID, verb: r.Method, pays: server != nil && server.Sells()},
	}}
}

// Action implements call.Exchange.
func (x *Exchange) Action() call.Action { return x.request.Action() }

var errOldTransport = call.Refuse(call.BadRequest, "the HTTP+SSE transport of MCP 2024-11-05 is not served; set the client to Streamable HTTP, at the server's URL with no /sse").
	WithStatus(http.StatusMethodNotAllowed)

// Refusal returns why the request is refused whoever sent it, or nil. base is
// hopguard's URL as the caller reaches it, and path is what follows the server's.
func (x *Exchange) Refusal(base, path string) error {
	origin, path := x.r.Header.Get("Origin"), strings.Trim(path, "/")
	switch {
	case origin != "" && !sameOrigin(origin, base) && !slices.Contains(x.request.adapter.Config.CORS.Origins, origin):
		// A page could otherwise reach a server on this machine by pointing its own name here.
		return call.Refuse(call.BadRequest, "requests from this web origin are not allowed (cors.origins)").WithStatus(http.StatusForbidden)
	case path == "sse" || path == "messages" || path == "message":
		return errOldTransport
	case path != "":
		return call.Refuse(call.NotFound, "there is nothing at this address; use the server's URL as it is").WithStatus(http.StatusNotFound)
	}
	return nil
}

func sameOrigin(origin, base string) bool {
	u, err := url.Parse(base)
	return err == nil && strings.EqualFold(origin, u.Scheme+"://"+u.Host)
}

// stored is a held tool call.
type stored struct {
	// Message is bytes, since as JSON it would be spelt anew, which breaks a signature over its arguments.
	Message   []byte `json:"message"`
	Stateless bool   `json:"stateless,omitzero"`
	// Session is kept whole, since the caller may have ended it by the time of the approval.
	Session *Session    `json:"session,omitzero"`
	Params  http.Header `json:"params,omitzero"`
	Pays    bool        `json:"pays,omitzero"` // so that its secrets stay hidden where no configuration is read
}

func (r *request) Store() ([]byte, error) {
	return json.Marshal(stored{r.message.root.JSON(), r.stateless, r.session, r.paramHeaders, r.pays})
}

func restore(raw []byte) (*request, error) {
	var s stored
	if err := json.Unmarshal(raw, &s); err != nil {
		return nil, fmt.Errorf("the stored tool call: %w", err)
	}
	m, err := parseRequest(s.Message, 0)
	if err != nil {
		return nil, fmt.Errorf("the stored tool call: %w", err)
	}
	tool := strings.Clone(m.params.Get("name").Text())
	return &request{
		verb: http.MethodPost, message: m, id: m.id.JSON(), method: methods[toolsCall], named: tool, tool: tool,
		stateless: s.Stateless, session: s.Session, paramHeaders: s.Params, pays: s.Pays, unattended: true,
	}, nil
}

// Describe reads what Request.Store wrote.
func Describe(raw []byte) (call.Action, error) {
	r, err := restore(raw)
	if err != nil {
		return call.Action{}, err
	}
	return r.Action(), nil
}

// Restore reads what Request.Store wrote, as a request that hopguard sends under its own call's id.
func (a *Adapter) Restore(raw []byte, server *config.Agent, callID string) (call.Request, error) {
	r, err := restore(raw)
	if err != nil {
		return nil, err
	}
	r.adapter, r.server, r.callID, r.catalog = a, server, callID, a.Catalog(server.Name)
	r.pays = r.pays || server.Sells()
	if r.catalog == nil {
		return nil, call.ErrNoCard
	}
	if r.catalog.callable(r.tool) == nil { // it has been hidden since
		return nil, errNoTool(r.tool)
	}
	r.message.params.Get("_meta").Take("progressToken") // nobody is there to follow it
	return r, nil
}

type node = jsontree.Node
