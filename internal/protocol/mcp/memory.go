package mcp

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
)

// Memory keeps what must outlast a restart and be known to every replica.
// What it returns is shared, and must not be changed.
type Memory interface {
	OpenSession(context.Context, *Session) error
	// Session returns nil if there is none. Unless fresh is set, the answer may be a few seconds old.
	Session(ctx context.Context, id call.Key, fresh bool) (*Session, error)
	SetLevel(ctx context.Context, id call.Key, level string) error
	// EndSession ends its links too.
	EndSession(ctx context.Context, id call.Key) error

	// Link returns the link of that name. It calls open if there is none, or only the
	// one that the server has said is gone. The link does not fall idle until done is called.
	Link(ctx context.Context, name string, gone *Link, open func() (*Link, error)) (_ *Link, done func(), _ error)

	// Task returns nil if there is none.
	Task(ctx context.Context, id call.Key) (*Task, error)
	PutTask(ctx context.Context, id call.Key, task Task) error

	// Spend reports true only the first time that it is called for an id.
	Spend(ctx context.Context, id call.Key, until time.Time) (bool, error)
}

// A Session is a caller's session with hopguard.
type Session struct {
	ID    call.Key `json:"id"`
	Owner call.Key `json:"owner"`
	// Opener is the subject that it was opened for. It is zero if that was nobody.
	Opener call.Key `json:"opener,omitzero"`
	// Shared says that it is an agent's, and may serve many users.
	Shared bool `json:"shared,omitzero"`
	// Params are those of the caller's initialize, with which each link is opened.
	Params jsontext.Value `json:"params"`
	// Answers says that the caller takes requests from a server, and ShowsURLs that it takes URL elicitations.
	Answers   bool `json:"answers,omitzero"`
	ShowsURLs bool `json:"shows_urls,omitzero"`
	// Handles are keyed hashes of those in the baggage header that it was opened with.
	Handles []call.Key `json:"handles,omitzero"`
	Level   string     `json:"level,omitzero"` // of logging
}

// A Link is one user's session with a server, behind one caller's session.
type Link struct {
	// Name is "SESSION/SUBJECT", each in hex.
	Name   string `json:"name"`
	Server string `json:"server"`
	User   string `json:"user"`
	// ID is the server's id of the session. It is "" if the server keeps none.
	ID      string `json:"id,omitzero"`
	Version string `json:"version"`
	// Opening tells it from earlier links of the same Name.
	Opening string `json:"opening"`

	level atomic.Pointer[string] // that this replica has told the server
}

// A Task is one that a tool call has made.
type Task struct {
	Owner call.Key `json:"owner"`
	ID    string   `json:"id"` // the server's
	Tool  string   `json:"tool"`
}
