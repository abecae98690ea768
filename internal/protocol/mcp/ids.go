package mcp

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// No id of a server's reaches a caller. Each is replaced by one of hopguard's, which
// says whose it is: a server may number them from 1, and take any from anyone.

// An issued is what a sealed id holds.
type issued struct {
	Owner call.Key `json:"o"`
	// Theirs is the server's own id, as JSON.
	Theirs jsontext.Value `json:"i,omitzero"`

	// These are for the id of an event, or of a server's request. The caller comes
	// back with it in a request of its own, which has no _meta to say whom it is for.
	Method  string         `json:"m,omitzero"`
	Tool    string         `json:"t,omitzero"`
	Handles []string       `json:"h,omitzero"`
	Request jsontext.Value `json:"r,omitzero"` // the caller's id of the request that the stream answers
	Sent    jsontext.Value `json:"s,omitzero"` // the id that the server was sent for it

	// These are for a requestState, which shows that the round before was sent.
	Arguments []byte   `json:"a,omitzero"` // their hash
	Round     call.Key `json:"n,omitzero"`
	Until     int64    `json:"u,omitzero"` // in Unix seconds
}

// roundLife is how long a caller has for the next round of a call, before that counts as a new one.
const roundLife = time.Hour

// The kinds of sealed id.
const (
	cursorID  = "cursor"
	eventID   = "event"
	requestID = "request"
	stateID   = "state"
)

// purpose ties an id to its kind and to all else that must be the same when it comes back.
func (r *request) purpose(kind string) string {
	switch {
	case kind == cursorID || kind == stateID:
		return kind + " " + r.server.Name + " " + r.method.name + " " + r.named
	case r.session != nil:
		return kind + " " + r.server.Name + " " + r.session.ID.Raw()
	}
	return kind + " " + r.server.Name
}

func (r *request) seal(kind string, id issued) string {
	plain, _ := json.Marshal(id, jsontext.AllowInvalidUTF8(true)) // its JSON members have been parsed
	return base64.RawURLEncoding.EncodeToString(r.adapter.Sealer.SealStable(r.purpose(kind), plain))
}

// open reads an id, and notes its owner for the check of ownership.
func (r *request) open(kind, sealed string) (id issued, err error) {
	raw, err := base64.RawURLEncoding.DecodeString(sealed)
	if err == nil {
		raw, err = r.adapter.Sealer.Open(r.purpose(kind), raw)
	}
	if err == nil {
		err = json.Unmarshal(raw, &id)
	}
	if err != nil {
		return id, call.ErrNotIssued
	}
	r.owners = append(r.owners, id.Owner)
	return id, nil
}

// followUp returns what a later request needs in order to belong to this one.
func (r *request) followUp(owner call.Key, theirs jsontext.Value) issued {
	return issued{Owner: owner, Theirs: theirs, Method: r.method.name, Tool: r.tool, Handles: r.handles}
}

// own tags a value that hopguard wrote, and that cleaning can skip.
const own jsontree.Tag = 1

func ownText(name, s string) *node { return text(name, s).As(own) }

func hashOf(arguments *node) []byte {
	sum := sha256.New()
	if arguments != nil {
		_ = arguments.Write(sum, "", "") // a hash takes all
	}
	return sum.Sum(nil)
}

// A namedTask is a task that a request names.
type namedTask struct {
	key call.Key
	*Task
}

// openTask puts the server's id of a task in place of hopguard's. It returns nil if there is no such task.
func (r *request) openTask(ctx context.Context, id *node) (*Task, error) {
	key, ok := call.ParseKey(id.Text())
	if !ok {
		return nil, nil
	}
	task, err := r.adapter.Memory.Task(ctx, key)
	if err != nil || task == nil {
		return nil, err
	}
	id.SetText(task.ID)
	r.owners, r.tasks = append(r.owners, task.Owner), append(r.tasks, namedTask{key, task})
	return task, nil
}

// taskKey is hopguard's id of a task. The server's is unique only within a session or a process.
func (c *conversation) taskKey(theirs string) call.Key {
	var within string
	if c.link.ID != "" || c.stdio {
		within = c.link.Name
	}
	return c.request.adapter.Name("mcp task", c.request.server.Name, within, theirs)
}

// noteTask makes a task that a tool call has just been given its caller's.
func (c *conversation) noteTask(id *node) error {
	key := c.taskKey(id.Text())
	err := c.request.adapter.Memory.PutTask(context.WithoutCancel(c.ctx), key, Task{Owner: c.party.Owner, ID: id.Text(), Tool: c.request.tool})
	id.As(own).SetText(key.Hex())
	return err
}

// showTask puts hopguard's id of a task in place of the server's. It returns nil unless the task is this caller's.
func (c *conversation) showTask(id *node) (*Task, error) {
	if !id.Is('"') {
		return nil, nil
	}
	key := c.taskKey(id.Text())
	task, err := c.request.adapter.Memory.Task(c.ctx, key)
	if err != nil || task == nil || task.Owner != c.party.Owner {
		return nil, err
	}
	id.As(own).SetText(key.Hex())
	return task, nil
}
