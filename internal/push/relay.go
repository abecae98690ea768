package push

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/net/http/httpguts"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	// Path is where relays are, under the public URL.
	Path = "/push/"

	relayKind   = "push-relay"
	relayLife   = 30 * 24 * time.Hour
	unboundLife = 24 * time.Hour // while the agent has named no task
	maxRelays   = 20             // for one task
	maxIDs      = 100            // for one relay
)

// ErrNoRelay refuses a notification.
var ErrNoRelay = call.Refuse(call.NotFound, "this push URL is not, or no longer, in use").WithStatus(http.StatusNotFound)

// A Relay stands between an agent and a caller's webhook. The agent knows only its secret
// URL: given the webhook, it could send the caller anything, unlabelled and off the record.
type Relay struct {
	Webhook call.Webhook `json:"webhook"`
	// OtherIDs are further ids that the agent has for it, if it came with several messages.
	OtherIDs []string `json:"other_ids,omitzero"`

	// As much of the call that made it as a notification needs to be treated like that call's reply.
	Call      string            `json:"call"`
	Caller    string            `json:"caller"`
	Origin    call.Origin       `json:"from"`
	Ticket    *call.Ticket      `json:"ticket"`
	Starters  []call.Key        `json:"starters"`
	Task      call.Task         `json:"task"`
	Aliases   map[string]string `json:"aliases"`
	Held      Held              `json:"held_as"`
	Authority call.Key          `json:"gives"`

	doc   store.Doc
	fresh bool // this call made it
}

// Held has the ids that the caller was given while its message was held, and goes on using.
type Held struct {
	Task    string `json:"task"`
	Context string `json:"context"`
}

// Key names the relay in the store.
func (r *Relay) Key() string { return r.doc.Key }

// Relays keeps the relays in a store.
type Relays struct {
	Store     *store.Store
	Name      call.Namer
	Guard     Guard
	PublicURL string
}

// Check refuses a webhook that could not, or must not, be called.
func (rs Relays) Check(w *call.Webhook) error {
	if !httpguts.ValidHeaderFieldValue(w.Token) || !httpguts.ValidHeaderFieldValue(w.Scheme+w.Credentials) {
		return call.Invalid(call.InvalidParams, "a webhook's token and credentials must be fit for an HTTP header")
	}
	if err := rs.Guard.Check(w.URL); err != nil {
		return call.Invalid(call.InvalidParams, err.Error())
	}
	return nil
}

// Open stores a relay, and returns the webhook that the agent gets in place of the
// caller's. It comes first, because a notification can beat the reply to the
// message that asked for it. inline is set for a webhook that came with a message.
func (rs Relays) Open(ctx context.Context, r *Relay, inline bool) (*call.Webhook, error) {
	w, secret := r.Webhook, rand.Text()
	if inline && r.Task.ID != "" {
		// Some clients attach their webhook to every message. Those of one task share a relay.
		secret = rs.Name("relay secret", r.Task.Owner.Raw(), r.Task.Handle.Raw(), r.Task.ID, w.URL, w.Token, w.Scheme, w.Credentials).Hex()
	}
	r.doc = store.Doc{Kind: relayKind, Key: rs.Name("relay", secret).Hex()}
	others, err := rs.of(ctx, r.Task)
	if err != nil {
		return nil, err
	}
	same := slices.IndexFunc(others, func(other *Relay) bool { return other.Key() == r.Key() })
	switch {
	case same >= 0:
		r.doc, r.OtherIDs = others[same].doc, others[same].ids()
	case len(others) >= maxRelays:
		return nil, call.Refuse(call.RateLimited, "the task has too many push configurations; delete some")
	default:
		r.fresh = true
	}
	// A conflict means that another message has just stored this very relay.
	if err := rs.save(ctx, r); err != nil && !errors.Is(err, store.ErrConflict) {
		return nil, err
	}
	return &call.Webhook{ID: w.ID, TaskID: r.Task.ID, URL: rs.PublicURL + Path + secret}, nil
}

// ids lists every id that the agent is known to have for the relay, the newest first.
func (r *Relay) ids() []string {
	others := slices.DeleteFunc(slices.Clone(r.OtherIDs), func(id string) bool { return id == r.Webhook.ID || id == "" })
	return append([]string{r.Webhook.ID}, others[:min(len(others), maxIDs)]...)
}

func (rs Relays) group(task call.Task) string { return rs.Name("relays", task.Agent, task.ID).Hex() }

func (rs Relays) save(ctx context.Context, r *Relay) error {
	value, err := json.Marshal(r)
	if err != nil {
		return err
	}
	r.doc.Value, r.doc.Expires = value, time.Now().Add(unboundLife)
	if r.Task.ID != "" {
		r.doc.Group, r.doc.Expires = rs.group(r.Task), time.Now().Add(relayLife)
	}
	if err := rs.Store.Put(ctx, r.doc); err != nil {
		return err
	}
	r.doc.Version++
	return nil
}

// Find returns the relay whose URL ends in secret.
func (rs Relays) Find(ctx context.Context, secret string) (*Relay, error) {
	return rs.get(ctx, rs.Name("relay", secret).Hex())
}

func (rs Relays) get(ctx context.Context, key string) (*Relay, error) {
	doc, err := rs.Store.Get(ctx, relayKind, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, ErrNoRelay
	}
	if err != nil {
		return nil, err
	}
	r := &Relay{doc: doc}
	return r, json.Unmarshal(doc.Value, r)
}

// of lists the relays of a task. An earlier owner of its id may have left some, which are not its own.
func (rs Relays) of(ctx context.Context, task call.Task) (all []*Relay, err error) {
	if task.ID == "" {
		return nil, nil
	}
	docs, err := rs.Store.Docs(ctx, store.DocFilter{Kind: relayKind, Group: rs.group(task)})
	for _, doc := range docs {
		r := &Relay{doc: doc}
		if err := json.Unmarshal(doc.Value, r); err != nil {
			return nil, err
		}
		if r.Task.Owner == task.Owner {
			all = append(all, r)
		}
	}
	return all, err
}

// Bind makes a relay good for its one task, once the reply or a notification has named that.
func (rs Relays) Bind(ctx context.Context, r *Relay, task call.Task) error {
	r.Task = task
	if err := rs.save(ctx, r); !errors.Is(err, store.ErrConflict) {
		return err
	}
	bound, err := rs.get(ctx, r.Key())
	if err == nil && bound.Task.ID != task.ID {
		return call.ErrTarget.Because(errors.New("the agent used one push URL for two tasks"))
	}
	return err
}

// DropUnused removes a relay that this call made and the agent did not take.
func (rs Relays) DropUnused(ctx context.Context, r *Relay) {
	if r.fresh {
		_ = rs.Store.Delete(ctx, relayKind, r.Key()) // or else it expires
	}
}

// Drop stops the relaying to a webhook that the agent has deleted.
func (rs Relays) Drop(ctx context.Context, task call.Task, id string) error {
	return rs.dropID(ctx, task, id, "")
}

func (rs Relays) dropID(ctx context.Context, task call.Task, id, exceptRelay string) error {
	relays, err := rs.of(ctx, task)
	if err != nil {
		return err
	}
	for _, r := range relays {
		all := r.ids()
		left := slices.DeleteFunc(slices.Clone(all), func(own string) bool { return cmp.Or(own, task.ID) == cmp.Or(id, task.ID) })
		switch {
		case len(left) == len(all) || r.Key() == exceptRelay:
		case len(left) == 0:
			err = errors.Join(err, rs.Store.Delete(ctx, relayKind, r.Key()))
		default:
			r.Webhook.ID, r.OtherIDs = left[0], left[1:]
			err = errors.Join(err, rs.save(ctx, r))
		}
	}
	return err
}

// Reveal returns the caller's own webhooks in place of the relays that the agent
// lists. created is the relay that the call has set, if any: it replaces any other of its id.
func (rs Relays) Reveal(ctx context.Context, task call.Task, listed []call.Webhook, created *Relay) (shown []call.Webhook, err error) {
	relays, err := rs.of(ctx, task)
	if err != nil {
		return nil, err
	}
	for _, w := range listed {
		secret := w.URL[strings.LastIndexByte(w.URL, '/')+1:]
		i := slices.IndexFunc(relays, func(r *Relay) bool { return r.Key() == rs.Name("relay", secret).Hex() })
		if i < 0 {
			continue
		}
		r := relays[i]
		if !slices.Contains(r.ids(), w.ID) { // the agent chose it
			r.Webhook.ID, r.OtherIDs = w.ID, r.ids()
			if err := rs.save(ctx, r); err != nil && !errors.Is(err, store.ErrConflict) {
				return nil, err
			}
		}
		own := r.Webhook
		own.ID, own.TaskID = w.ID, task.ID
		shown = append(shown, own)
	}
	if created != nil && len(shown) > 0 {
		err = rs.dropID(ctx, task, shown[0].ID, created.Key())
	}
	return shown, err
}
