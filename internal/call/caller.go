package call

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/sources"
	"github.com/hopguard/hopguard/tokens"
)

// A Caller is who makes a call, and for whom.
type Caller struct {
	Agent *config.Agent     // nil unless a configured agent is calling
	Shown Shown             // how that agent was known
	Token *tokens.Principal // nil if the caller showed none

	// Expired is what a token said that was soundly signed and has expired. Only the record reads it.
	Expired *tokens.Principal

	// Ticket is nil unless the call continues a chain. If it does, Origin, Grant
	// and Parent are empty until the chain's authority has been read.
	Ticket  *Ticket
	Subject Key // stands for Origin.Subject in the store
	Origin  Origin
	Grant   tokens.Grant // what the caller holds
	Parent  string       // the call that gave the calling agent its authority

	// Alone says that a configured agent acts for nobody, as when it lists tools at
	// start-up. It holds no scope, and its request reaches no target.
	Alone bool

	// Approval is set when hopguard sends a held request in its caller's name.
	Approval *Approval
}

// Shown says which kinds of credential a calling agent has shown.
type Shown struct {
	APIKey, Basic, Certificate bool
	OwnToken                   bool // a token that stands for the agent itself, and for no user
}

// Name returns the calling agent's name, or "" if the caller is not configured.
func (c Caller) Name() string {
	if c.Agent == nil {
		return ""
	}
	return c.Agent.Name
}

// Stranger reports whether the caller has shown no valid credential.
func (c Caller) Stranger() bool { return c.Agent == nil && c.Token == nil && c.Approval == nil }

// ShowsUser reports whether the caller has shown a user's own token.
func (c Caller) ShowsUser() bool { return c.Token != nil && c.Token.Hop == nil && !c.Shown.OwnToken }

// Anonymous reports whether the chain was started with no credential.
func (c Caller) Anonymous() bool { return c.Origin.Subject.Issuer == tokens.AnonymousIssuer }

// Model reports whether a model may read what the caller is told. A caller
// that is not configured is taken for one.
func (c Caller) Model() bool { return c.Agent == nil || c.Agent.Model }

// An Origin is where a chain came from. It is handed from hop to hop inside an authority.
type Origin struct {
	Subject  tokens.Subject `json:"subject"`
	FormerID string         `json:"former_id,omitempty"` // what the subject was called before its issuer's profile changed
	Claims   jsontext.Value `json:"claims,omitzero"`
	IssuedAt time.Time      `json:"issued_at,omitzero"`
	// Token is the chain's first, for the credential modes `exchange` and `forward`.
	Token       string    `json:"token,omitempty"`
	TokenExpiry time.Time `json:"token_expiry,omitzero"`
	// Client is the agent whose client_id that token has.
	Client string `json:"client,omitempty"`
	// Starter is the configured caller that started the chain, if there was one.
	Starter string `json:"starter,omitempty"`
	// Asked is the start of the message that began this turn. A person who
	// decides a hold is shown it.
	Asked string `json:"asked,omitempty"`
	// Path lists the agents so far, the caller last.
	Path []string `json:"path"`
}

// A Ticket is what an agent's handle holds, sealed. It names the agent's
// authority and all else that must be read to judge a call under it, so that one
// trip to the store is enough.
type Ticket struct {
	Agent   string `json:"agent"` // whose authority it is
	ID      Key    `json:"id"`
	Memory  Key    `json:"memory"` // holds the taint of the agent's context
	Subject Key    `json:"subject"`
	Chain   string `json:"chain"`
	// Conversation is the memory of the context at the root of the chain.
	Conversation Key `json:"conversation"`
	// Turn is the call that brought the chain's latest message from outside.
	Turn string `json:"turn"`
	// Above lists the authorities that this one came from, and ends with.
	Above []Key `json:"above"`
	// Cancels lists those above an approval. This one ends only if their task is cancelled.
	Cancels []Key `json:"cancels"`
}

// An Approval is a person's consent to one held request. It is a fresh
// authority, which outlasts the user's token and the calling agent's task.
type Approval struct {
	Hold, By string
	Chain    string
	Context  string      // the one that the caller was told, which the new task gets
	Sources  sources.Set // the taint that the person was shown
	Derived  []Derived
	Targets  []Target
	// Cancels lists the authorities of the tasks whose cancellation voids it.
	Cancels []Key
}

// A Derived value came from a source of a call, and not from the user.
type Derived struct {
	Kind   string `json:"kind"`
	Source string `json:"source"`
	Value  string `json:"value"` // as sanitize.Values spells it; never for the log
}

// A Target is a place where a tool call's effect lands, such as a recipient or an account.
type Target struct {
	Path  string `json:"path"`
	Kind  string `json:"kind"`  // of the operator's naming; "" for an argument that is in neither list
	Value string `json:"value"` // never for the log
	// Known says how untrusted text could not have chosen it; "" if it could.
	Known string `json:"known,omitzero"`
}
