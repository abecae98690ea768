package call

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/sanitize"
)

// An Exchange is one HTTP request as an adapter sees it, from its headers to its answer.
type Exchange interface {
	// Action says as much as is known so far, for the record of a refusal.
	Action() Action
	// Decode parses the body, and refuses what no caller may ask for.
	Decode(body []byte) (Request, error)
	Responder
}

// A Request has been decoded. What its target gets is rebuilt from what was checked.
type Request interface {
	Action() Action
	// Send sends it once: a retry could pay twice. From then on Action has no Body.
	Send(context.Context, Permit) (Reply, error)
	// Cleaner starts to clean one reply to it.
	Cleaner(Treatment) Cleaner

	// Store encodes it, for a hold. The adapter's Restore is the reverse.
	Store() ([]byte, error)
	// Replay reads what Piece.Store wrote, as the reply to this request.
	Replay(stored []byte) (Output, error)
}

// A Lister is a Request that Lists. The proxy pages from its own table, since
// the target's list would give away, by its totals, what other users have.
type Lister interface {
	// Row returns the request that reads one task, with no more than the list shows.
	Row(task string) Request
	// Forgotten stands in for a task that its target no longer knows.
	Forgotten(Task) Output
	// List puts the cleaned rows together.
	List(rows []Piece, next string, total, size int) Piece
}

// A ToolCall is a Request that calls one of a server's tools.
type ToolCall interface {
	// Beside returns a call to another tool in the same session, which hopguard makes under its own call's id.
	Beside(tool string, arguments jsontext.Value, callID string) (Request, error)
}

// A Permit is an adapter's only way to reach a target. The proxy makes one when
// the call has passed every check and is on disk.
type Permit interface {
	Target() *config.Agent
	Party() Party
	// Names are the request's, as the target knows them.
	Names() Names
	// RoundTrip adds the target's credential and the headers that hopguard vouches for.
	RoundTrip(*http.Request, Lane) (*http.Response, error)
	// Meter counts a reply's body against the memory for replies, and may wait for
	// its turn. size is that after decompression, or -1.
	Meter(body io.Reader, size int64) (io.Reader, error)
}

// A Party is whom a call is by and for, as an adapter binds ids and sessions to them.
type Party struct {
	Owner   Key // of what the call makes
	Subject Key
	// SessionOwner is Owner, or the calling agent alone, whose session may serve many users.
	SessionOwner Key
	// User is the subject as the target knows them.
	User string
	// Alone says that the call is for nobody. RoundTrip then refuses.
	Alone bool
}

// A Lane is one of a target's pools of connections.
type Lane uint8

// The lanes to a target.
const (
	Unary Lane = iota
	Streamed
	GRPC
	// Errand is for a request that only prepares or accompanies the call's own, such as
	// one that opens a session. If it fails, the call's own has still not been sent.
	Errand
)

// Errors of a Reply that the proxy acts on. Any other means that the target
// broke off or answered garbage.
var (
	ErrReplyTooLarge = errors.New("past the size limit")
	ErrCredential    = errors.New("the target refused its credential")
	ErrNotActed      = errors.New("the target did not take the request")
)

// A Reply is a target's answer, read one Output at a time.
type Reply interface {
	Status() int
	Streaming() bool
	// Headers returns those of the target's headers that the caller may see.
	Headers() http.Header
	// Next returns io.EOF after the last Output.
	Next() (Output, error)
	Close()
}

// An Output is one thing that a target said: a whole reply, an event of a stream,
// a row of a list or a push notification. Checks read its fields, never its Piece.
type Output struct {
	Piece Piece
	Kind  OutputKind

	// Tool is set if it is the output of one of a server's tools.
	Tool string
	// Trusted says that no outsider wrote any of it: it is pinned, has no text, or has `output: trusted`.
	Trusted bool
	// Structured, if set, returns a tool's result as data, or nil if it is not data. It is
	// what the target said, and must be called before the output is cleaned.
	Structured func() jsontext.Value

	Task, Context string // as the target knows them
	State         State
	OtherTasks    []string
	// Echoes says that the task's history holds the message that was just sent.
	Echoes   bool
	Webhooks []Webhook

	EndsTurn bool // the target now waits for its caller, or is done
	Last     bool // nothing that matters can follow
	Followed bool // it is small, and the next output has come already
}

// Source returns the name under which an output of target taints its reader, or "" if it does not.
func (o Output) Source(target string) string {
	if o.Trusted {
		return ""
	}
	return config.ToolRef(target, o.Tool)
}

// An OutputKind tells apart the outputs that the path treats differently.
type OutputKind uint8

// The kinds of Output.
const (
	Said        OutputKind = iota // a task, a message or an update
	Failure                       // the target's own error
	NoSuchTask                    // its error for a task that it does not know
	OneWebhook                    // its answer about one webhook
	WebhookList                   // its answer about a task's webhooks
	KeepAlive
)

// A State is where a task stands. Name is "" if an Output does not say.
type State struct {
	Name  string
	Since time.Time // zero if the target does not say
	// Ended is set for a final state. Canceled and Failed are two kinds of those.
	Ended, Canceled, Failed bool
}

// A Piece is an Output in its protocol's own form.
type Piece interface {
	// Store encodes it, for Request.Replay.
	Store() []byte
	// Text returns what it says, for a person to read.
	Text() string
	// JSON returns all of it, for a check that reads every string before it is cleaned.
	JSON() []byte
}

// A Treatment says how one reply is cleaned.
type Treatment struct {
	Cleaner *sanitize.Cleaner
	Target  *config.Agent
	Base    string // hopguard's URL, as the caller reaches it
	Fence   bool   // a model reads the reply
	// MayCall reports whether the caller may call a tool of a server's, and for "" whether it may use the rest of that server.
	MayCall func(tool string) bool
	Secrets []string // this call's credential and handle
	// Values, if set, is given each value in the reply, before the Piece that
	// holds it is returned. It must clone what it keeps.
	Values func(kind, value string)
}

// A Cleaner cleans, labels and fences the outputs of one reply, in order.
type Cleaner interface {
	// Clean returns what to send in place of out. That is nothing if all of it is held back.
	Clean(out Output, v View) ([]Piece, error)
	// Flush returns what was held back, and closes the open fences.
	Flush(v View) []Piece
	// Findings names all that was found so far.
	Findings() []string
}

// A View is what hopguard changes in an output, besides cleaning it.
type View struct {
	// Tasks and Contexts give the ids that the caller knows, where they differ from the target's.
	Tasks, Contexts map[string]string
	// AsTask and AsContext are set if the caller asked after a hold, so that a plain message must be shown as a task.
	AsTask, AsContext string
	// Notice is what hopguard adds in its own voice.
	Notice string
}

// A Responder answers a caller in its own protocol. It is used by one goroutine at a time.
type Responder interface {
	// Send uses the Piece up: it may change it as it writes it.
	Send(Piece) error
	// KeepAlive shows balancers that a silent stream is still in use.
	KeepAlive() error
	// Held answers for a request that waits for a person, or that did. With
	// more set, the answer is one event of a stream that goes on.
	Held(h Held, more bool) error
	// Status returns the HTTP status that Refuse would send.
	Status(r Refusal, inWords bool) int
	// Refuse ends the answer. With inWords set, it does so in a form that a
	// framework shows its model, if the protocol has one for this request.
	Refuse(r Refusal, inWords bool)
	// Started reports whether any of the answer has been written.
	Started() bool
	// Streaming reports whether the answer is a stream that goes on. What is written to one must be flushed.
	Streaming() bool
	// Close ends an answer that went well.
	Close()
}

// Held is hopguard's own answer about a hold.
type Held struct {
	ID, Context string
	State       HoldState
	Link        string // where a person decides; "" if only an operator's command can
	AsksUser    bool   // the user can decide there
	// Text says what has happened, who must decide and where. Advice says what the caller should do next.
	Text, Advice string
}

// A HoldState is where a hold stands.
//
//	pending -> approved -> sending -> done | failed | unknown
//	pending -> denied | canceled | expired
type HoldState string

// The states of a hold.
const (
	HoldPending  HoldState = "pending"
	HoldApproved HoldState = "approved"
	HoldSending  HoldState = "sending"
	HoldDone     HoldState = "done"
	HoldFailed   HoldState = "failed"  // the target said so, or was never reached
	HoldUnknown  HoldState = "unknown" // the target may have acted
	HoldDenied   HoldState = "denied"
	HoldCanceled HoldState = "canceled"
	HoldExpired  HoldState = "expired"
)

// Open reports whether the request may still be sent.
func (s HoldState) Open() bool { return s == HoldPending || s == HoldApproved }

// Settled reports whether the hold has its outcome.
func (s HoldState) Settled() bool { return !s.Open() && s != HoldSending }
