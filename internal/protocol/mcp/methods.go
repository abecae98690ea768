package mcp

import (
	"slices"

	"github.com/hopguard/hopguard/internal/call"
)

// The revisions. Before statelessVersion a client opens a session; from it on, each request stands alone.
const (
	statelessVersion = "2026-07-28"
	newestSession    = "2025-11-25"
	oldestSession    = "2025-03-26"
)

// sessionVersions has 2024-11-05 for the sake of old servers. Its messages are served, but not its transport.
var sessionVersions = []string{newestSession, "2025-06-18", oldestSession, "2024-11-05"}

// The keys in _meta that hopguard reads or writes.
const (
	metaPrefix       = "io.modelcontextprotocol/"
	metaVersion      = metaPrefix + "protocolVersion"
	metaCapabilities = metaPrefix + "clientCapabilities"
	metaClientInfo   = metaPrefix + "clientInfo"
	metaServerInfo   = metaPrefix + "serverInfo"
	metaLogLevel     = metaPrefix + "logLevel"
	metaSubscription = metaPrefix + "subscriptionId"
	metaRelatedTask  = metaPrefix + "related-task"

	ownMetaPrefix = "io.github.hopguard/"
	// LabelKey is the key in _meta under which a result carries its label.
	LabelKey = ownMetaPrefix + "trust"
)

// The methods that are told apart by name.
const (
	initialize  = "initialize"
	initialized = "notifications/initialized"
	discover    = "server/discover"
	ping        = "ping"
	toolsList   = "tools/list"
	toolsCall   = "tools/call"
	setLevel    = "logging/setLevel"
	listen      = "subscriptions/listen"
	tasksList   = "tasks/list"
	cancelled   = "notifications/cancelled"
	progress    = "notifications/progress"
	toolsChange = "notifications/tools/list_changed"
	sampling    = "sampling/createMessage"
	elicitation = "elicitation/create"
	rootsList   = "roots/list"

	// These have no method on the wire. Records and policy know them by these names.
	openStream = "session/stream" // a GET
	endSession = "session/end"    // a DELETE
	respond    = "session/response"
)

// An era is a set of revisions.
type era uint8

const (
	withSessions era = 1 << iota
	stateless
	always = withSessions | stateless
)

// A method is something that a caller may ask for.
type method struct {
	name string
	era  era
	need call.Need
	// names is the parameter that says which tool, resource, prompt or task it is about.
	names string
	// lists is the member of its result that has the list.
	lists string
	// wholeServer says that leave to call some of the server's tools is not enough for it.
	wholeServer bool
	// inRounds says that the server may ask the caller for more before it answers.
	inRounds bool
}

var methods = byName([]method{
	{name: initialize, era: withSessions, need: call.IgnoresChain},
	{name: initialized, era: withSessions, need: call.IgnoresChain},
	{name: ping, era: withSessions, need: call.IgnoresChain},
	{name: endSession, era: withSessions, need: call.IgnoresChain},
	{name: discover, era: stateless, need: call.IgnoresChain},
	{name: toolsList, era: always, need: call.IgnoresChain, lists: "tools"},

	{name: openStream, era: withSessions, need: call.MayHaveChain},
	{name: listen, era: stateless, need: call.MayHaveChain},
	{name: setLevel, era: withSessions, need: call.MayHaveChain},
	{name: cancelled, era: always, need: call.MayHaveChain},
	{name: progress, era: withSessions, need: call.MayHaveChain},
	{name: "notifications/roots/list_changed", era: withSessions, need: call.MayHaveChain},
	{name: "notifications/tasks/status", era: withSessions, need: call.MayHaveChain},
	{name: "resources/list", era: always, need: call.MayHaveChain, lists: "resources", wholeServer: true},
	{name: "resources/templates/list", era: always, need: call.MayHaveChain, lists: "resourceTemplates", wholeServer: true},
	{name: "prompts/list", era: always, need: call.MayHaveChain, lists: "prompts", wholeServer: true},

	{name: toolsCall, era: always, names: "name", inRounds: true},
	{name: respond, era: withSessions},
	{name: "resources/read", era: always, names: "uri", wholeServer: true, inRounds: true},
	{name: "prompts/get", era: always, names: "name", wholeServer: true, inRounds: true},
	{name: "completion/complete", era: always, wholeServer: true},
	{name: "resources/subscribe", era: withSessions, wholeServer: true},
	{name: "resources/unsubscribe", era: withSessions, wholeServer: true},
	{name: "tasks/get", era: always, names: "taskId"},
	{name: "tasks/cancel", era: always, names: "taskId"},
	{name: "tasks/result", era: withSessions, names: "taskId"},
	{name: "tasks/update", era: stateless, names: "taskId"},
	{name: tasksList, era: withSessions, lists: "tasks"},
})

func byName(list []method) map[string]method {
	all := map[string]method{}
	for _, m := range list {
		all[m.name] = m
	}
	return all
}

// onTheWire reports whether a JSON-RPC message may name the method.
func (m method) onTheWire() bool {
	return m.name != "" && m.name != openStream && m.name != endSession && m.name != respond
}

// EffectOf returns the effect of an operation.
func EffectOf(operation string) call.Effect {
	if operation == toolsCall {
		return call.Works
	}
	return call.Inert
}

// Use returns the action of a call to a tool or, for "", of reading a resource.
func Use(tool string) call.Action {
	if tool == "" {
		return call.Action{Protocol: Protocol, Operation: "resources/read", Effect: call.Inert}
	}
	return call.Action{Protocol: Protocol, Operation: toolsCall, Tool: tool, Effect: call.Works}
}

// WithTools lists the operations that come with leave to call any one of a server's tools.
func WithTools() (operations []string) {
	for name, m := range methods {
		if !m.wholeServer && name != toolsCall {
			operations = append(operations, name)
		}
	}
	slices.Sort(operations)
	return operations
}
