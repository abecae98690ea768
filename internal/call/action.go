// Package call has the values that pass between the steps of a call's path, and
// the interfaces that a protocol's adapter implements. It checks nothing.
package call

import (
	"iter"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/policy"
)

// An Effect says what a request does to its target.
type Effect uint8

const (
	// Unknown may do anything, as a method that an extension adds. It is the zero
	// value, so that a request that nobody has classified counts as a side effect.
	Unknown Effect = iota
	Works          // gives the target work: a message or a tool call. Only this can be held
	Reads          // gets a task
	Follows        // subscribes to a task
	Stops          // cancels a task
	Lists          // lists the caller's tasks
	Inert          // anything else that gives the target no work
)

// Acts reports whether the request may make its target do something.
func (e Effect) Acts() bool { return e == Unknown || e == Works }

// ForPolicy returns the effect as Rego sees it.
func (e Effect) ForPolicy() policy.Effect {
	switch e {
	case Unknown:
		return policy.Unknown
	case Works:
		return policy.Work
	}
	return policy.None
}

// An Action is all that a check may know of a request.
type Action struct {
	Protocol  string
	Binding   string
	Target    string // the name of the agent or server
	Operation string // "" if the protocol does not define it and the operator has not listed it
	Tool      string // the server's tool that it calls, or whose call it follows up; "" for none
	Effect    Effect
	Streams   bool // it is answered by a stream
	// Listens says that the stream has no end, and that its caller opens it again when it breaks.
	Listens bool
	// LeavingCancels says that a caller who hangs up wants the target to stop.
	LeavingCancels bool
	// Continues says that it is a further round of a request that was sent, with the
	// same arguments. It is not held again. Its adapter sees to it that each round is sent once.
	Continues bool

	Join     Join
	Patience Patience

	Names Names
	// DropsWebhook is the id of the task's webhook that the request deletes.
	DropsWebhook *string
	Page         Page     // of a request that Lists
	Findings     []string // what was changed or noticed in the request
	Body         Body     // nil unless the request Acts
}

// A Join is how a request says which chain it joins.
type Join struct {
	// InBody says that the body may name the chain, so that this is settled after decoding.
	InBody bool
	Need   Need
	// Handles are those that the body gives. They count in place of the header's.
	Handles []string
	// Frozen says that the header has a handle which was there when the session opened.
	Frozen bool
}

// A Need says whether an agent's request must be for somebody.
type Need uint8

// What a request needs. With no chain, the last two are served to the agent alone.
const (
	NeedsChain   Need = iota
	MayHaveChain      // a handle is used only if it is sound and live
	IgnoresChain      // it is about a session, which may serve many chains
)

// Patience is how long a caller can wait for a hold.
type Patience struct {
	// Answer is the wait for the answer to an approved request. Zero is the default.
	Answer time.Duration
	// ShowsLink says that the caller can take its user to the hold's page. Person is
	// how long it then waits for their decision, unless GivenUp is closed first.
	ShowsLink bool
	Person    time.Duration
	GivenUp   <-chan struct{}
}

// Names are the things that a request names. They must all be the caller's own.
type Names struct {
	Task, Context string
	References    []string // other tasks
	Webhook       *Webhook

	// Session and Issued are the owners of ids that hopguard itself gave out: of the
	// request's session, if it has one, and of each other such id in it.
	Session *Key
	Issued  []Key
}

// Tasks lists every task that is named, in whatever field.
func (n Names) Tasks() []string {
	if n.Task == "" {
		return n.References
	}
	return append(slices.Clip(n.References), n.Task)
}

// A Webhook is where a caller wants to be told about a task.
type Webhook struct {
	ID, TaskID, URL, Token, Scheme, Credentials string
	// Version is that of the protocol which it expects, if the target speaks another.
	Version string `json:",omitzero"`
}

// A Page selects some of a caller's tasks.
type Page struct {
	State string // "" for any
	After time.Time
	Size  int // 0 if the caller did not say
	Token string
}

// A Body is what a request says. Each method does its work only when it is
// called, since most calls are judged without reading their content.
//
// No method gives out a payment token. So whatever shows, logs or keeps a Body cannot leak one.
type Body interface {
	Content() Content
	// Leaves yields every name, string and number in it.
	Leaves() iter.Seq[string]
	// Canonical is all that the target would receive, but for the context and for
	// what differs between two tries of one request, such as message ids.
	Canonical() []byte
	// JSON is the whole request, for a person to read.
	JSON() []byte
	// Rest is JSON less all that is in Content, and less the protocol's own
	// bookkeeping, such as message ids. An approver is shown both.
	Rest() []byte
}

// Content is what a message says, part by part, or what a tool is given.
type Content struct {
	// Readings is how many of the last of Data only say again what a part says, as a target may read it.
	Readings int

	Texts []string
	Data  []jsontext.Value
	Files []File
	// Arguments are a tool's, as a JSON object. A message has none.
	Arguments jsontext.Value
	// OnlyData says that the message has nothing besides its data parts: no text, metadata or webhook.
	OnlyData bool
}

// A Payment is what a request pays, as a mandate or a merchant says.
type Payment struct {
	Amount   int64  `json:"amount"`   // in minor units
	Currency string `json:"currency"` // in upper case
	Payee    string `json:"payee"`
}

// A File is a file in a message. It has a URL, or its bytes in Base64.
type File struct{ Name, MediaType, URL, Base64 string }
