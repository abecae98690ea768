package mcp

import (
	"iter"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
)

// A request implements call.Request.
type request struct {
	adapter *Adapter
	server  *config.Agent
	catalog *Catalog
	callID  string
	verb    string // of HTTP

	// message is as the server will get it. It is nil for a GET or a DELETE, and once it has been sent.
	message      *message
	id           jsontext.Value // the caller's; nil unless it awaits a response
	method       method         // zero until it is known to be one of MCP's
	named        string         // the tool, resource, prompt or task that it is about
	tool         string         // set only to one that is pinned
	paramHeaders http.Header    // the Mcp-Param ones
	asTask       bool           // the caller expects a task in place of the tool's result

	stateless bool
	session   *Session // nil if it names none

	join    call.Join
	header  []string // the handles in the baggage header
	handles []string // those by which a follow-up joins the same chain

	owners  []call.Key // of the ids that it names
	tasks   []namedTask
	round   *issued // the requestState that makes it a further round of a call
	resumes *issued // the event after which a stream is to go on

	// pays says that the server has `profile: acp`. secrets are those in the arguments, once they have been sent.
	pays    bool
	secrets []string

	patience   call.Patience
	giveUp     func() // closes patience.GivenUp
	unattended bool   // it was held, and nobody reads its reply as it comes
}

const (
	// answerPatience leaves room under the 5 seconds after which some frameworks give up on a tool.
	answerPatience = 3 * time.Second
	// personPatience is for a user who has been shown the link, and must sign in and read.
	personPatience = 5 * time.Minute
)

func (r *request) Action() call.Action {
	effect := EffectOf(r.method.name)
	a := call.Action{
		Protocol: Protocol, Binding: "Streamable HTTP", Operation: r.method.name, Tool: r.tool, Effect: effect,
		LeavingCancels: r.stateless && !r.unattended, Continues: r.round != nil,
		Join: r.join, Patience: r.patience, Names: call.Names{Issued: r.owners},
	}
	a.Join.InBody, a.Patience.Answer = true, answerPatience
	a.Streams = r.method.name == openStream || r.method.name == listen
	a.Listens = a.Streams && r.id == nil || r.method.name == listen
	if r.server != nil {
		a.Target = r.server.Name
	}
	if r.session != nil && !r.unattended {
		a.Names.Session = &r.session.Owner
	}
	if effect.Acts() && r.message != nil {
		a.Body = body{r}
	}
	return a
}

// A body implements call.Body, for a tool call.
type body struct{ r *request }

func (b body) Content() call.Content {
	if arguments := b.arguments(); arguments.Is('{') {
		return call.Content{Arguments: arguments.JSON()}
	}
	return call.Content{Arguments: jsontext.Value("{}")}
}

func (b body) Leaves() iter.Seq[string] {
	return func(yield func(string) bool) {
		for argument := range b.arguments().Children() {
			more := yield(argument.Name())
			if argument.Is('"') { // most are, and need no decoder
				more = more && yield(argument.Text())
			} else {
				more = more && call.Leaves(argument.JSON(), yield)
			}
			if !more {
				return
			}
		}
	}
}

// whole returns all that the server would receive, but for the request's id, and with stand-ins for secrets.
func (b body) whole(standIn func(jsontext.Value) jsontext.Value) *node {
	all := b.r.message.root.Clone()
	if b.r.pays {
		all = hide(all, standIn)
	}
	for _, name := range []string{"jsonrpc", "id"} {
		all.Take(name)
	}
	for _, name := range slices.Sorted(maps.Keys(b.r.paramHeaders)) {
		header := text("header "+name, b.r.paramHeaders.Get(name))
		if b.r.pays { // it may mirror a secret
			header = literal(header.Name(), standIn(header.JSON()))
		}
		all.Append(header)
	}
	return all
}

// perTry are the keys in _meta that differ between two tries of one request.
var perTry = []string{"progressToken", "traceparent", "tracestate", "baggage"}

// aboutClient are those in which the stateless revision says what a session once did.
var aboutClient = []string{metaVersion, metaCapabilities, metaClientInfo, metaLogLevel}

// dropMeta removes keys from the _meta of params, and _meta itself if that leaves it empty.
func dropMeta(params *node, keys []string) {
	meta := params.Get("_meta")
	meta.Remove(func(n *node) bool { return slices.Contains(keys, n.Name()) })
	if meta.Is('{') && meta.First() == nil {
		params.Take("_meta")
	}
}

func (b body) Canonical() []byte {
	all := b.whole(hashed)
	dropMeta(all.Get("params"), perTry)
	return all.Canonical()
}

func (b body) JSON() []byte { return b.whole(redacted).JSON() }

func (b body) Rest() []byte {
	all := b.whole(redacted)
	params := all.Get("params")
	all.Take("method")
	params.Take("name")
	params.Take("arguments")
	dropMeta(params, slices.Concat(perTry, aboutClient))
	if params.First() == nil {
		all.Take("params")
	}
	return all.JSON()
}
