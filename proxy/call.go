package proxy

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/inspect"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/targets"
	"github.com/hopguard/hopguard/policy"
	"github.com/hopguard/hopguard/tokens"
)

// A Call is one request on its way down the path. Each step fills in its own group of fields.
type Call struct {
	p     *Proxy
	ctx   context.Context
	w     http.ResponseWriter
	r     *http.Request
	entry entry
	rec   audit.Record
	// What the next commit will store with the record.
	tasks []call.Task
	marks []call.Mark

	// authenticate
	agent     *targets.Agent // the one that is called
	card      *targets.Card
	caller    *targets.Agent // nil unless a configured agent is calling
	bySubject *targets.Agent // the agent whose identity.subject the token has
	shown     targets.Presented
	token     *tokens.Principal // nil if the caller showed none
	ticket    *ticket           // nil unless the call joins a chain
	from      origin
	subject   call.Key
	share     *share // of the limits; nil for a stranger

	// decode
	in       *wire.Request // what arrived, never edited
	message  *wire.Request // what is checked: in, or the approved message that in releases
	out      *wire.Request // what leaves
	endpoint *url.URL
	writer   *wire.Writer
	bytes    int64 // of the share, taken for bodies
	pooled   int64 // those of them that count against limits.memory too
	streams  bool  // it has taken one of the share's streams

	// link
	holds    tokens.Grant
	owner    call.Key
	known    map[call.Key][]call.Mark // all that the store has said in this call
	found    store.Found
	holders  holders
	messages int // sent in the chain, this one included
	values   []value

	// own
	task        call.Task           // the named task, or what a new one will be
	gives       call.Key            // the id of the authority that goes with it
	named       []call.Task         // with those that the message refers to
	aliases     map[string]string   // real task ids that the caller knows by a hold's id
	approval    *approvals.Approval // the hold that the call names or makes
	closedChain bool                // the task's chain has been revoked

	// narrow, decide
	grant    tokens.Grant
	derived  []policy.Derived
	decision *policy.Decision

	// hold
	permit    *approvals.Approval // spent on this call
	heldAs    heldIDs
	unsettled bool // the permit does not yet say what came of it

	// record, credential
	handle string // the agent's way back into the chain; "" if it has no authority
	secret string // the agent's credential
	relay  *relay // made for this call's push configuration

	// reply
	status       int // of the agent's reply
	stopWatching func()
	inspector    *inspect.Inspector
	seen         []sighting      // tasks stored in this call
	valued       map[string]bool // values stored in this call
	completed    bool            // the agent answered with a plain message
	answered     bool            // the outcome is on record
}

// origin is where a chain came from. It is handed from hop to hop inside an authority.
type origin struct {
	Subject  tokens.Subject `json:"subject"`
	FormerID string         `json:"former_id,omitempty"`
	Claims   jsontext.Value `json:"claims,omitzero"`
	IssuedAt time.Time      `json:"issued_at,omitzero"`
	// Token is the chain's first, for the modes `exchange` and `forward`.
	Token string `json:"token,omitempty"`
	// Client is the agent that this token alone is taken for, by its client_id.
	Client string `json:"client,omitempty"`
	// Path lists the agents so far, the caller last.
	Path []string `json:"path"`
}

func (c *Call) callerName() string {
	if c.caller == nil {
		return ""
	}
	return c.caller.Name
}

func (c *Call) anonymous() bool { return c.from.Subject.Issuer == tokens.AnonymousIssuer }

// delegates reports whether the agent may call onward, and so needs an authority.
func (c *Call) delegates() bool { return len(c.agent.MayCall) > 0 }

// ownerKey names a subject and a calling agent at one agent. Tasks and contexts belong to it.
func (c *Call) ownerKey() call.Key {
	return c.p.key("owner", c.agent.Name, c.callerName(), string(c.subject[:]))
}
