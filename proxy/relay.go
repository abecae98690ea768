package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/net/http/httpguts"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	notification wire.Op = "PushNotification"

	relayKind   = "push-relay"
	relayLife   = 30 * 24 * time.Hour
	unboundLife = 24 * time.Hour // while the agent has named no task
	maxRelays   = 20             // for one task
)

// A relay stands between an agent and a caller's webhook. The agent knows only its secret
// URL: given the webhook, it could send the caller anything, unlabelled and off the record.
type relay struct {
	Webhook wire.PushConfig `json:"webhook"`
	// As much of the call that made it as a notification needs to be treated like that call's reply.
	Call     string            `json:"call"`
	Caller   string            `json:"caller"`
	From     origin            `json:"from"`
	Ticket   *ticket           `json:"ticket"`
	Starters []call.Key        `json:"starters"`
	Task     call.Task         `json:"task"`
	Aliases  map[string]string `json:"aliases"`
	HeldAs   heldIDs           `json:"held_as"`
	Gives    call.Key          `json:"gives"`

	doc store.Doc
}

func (p *Proxy) checkWebhook(w *wire.PushConfig) error {
	if !httpguts.ValidHeaderFieldValue(w.Token) || !httpguts.ValidHeaderFieldValue(w.Scheme+w.Credentials) {
		return errors.New("a webhook's token and credentials must be fit for an HTTP header")
	}
	return p.guard.Check(w.URL)
}

// openRelay gives the agent a URL of hopguard's in place of the webhook. It is stored
// first, because a notification can beat the reply to the message that asked for it.
func (c *Call) openRelay() error {
	if c.out.Push == nil {
		return nil
	}
	if others, err := c.relays(); err != nil {
		return err
	} else if len(others) >= maxRelays {
		return refuse(rateLimited, "the task has too many push configurations; delete some")
	}
	secret := rand.Text()
	r := &relay{
		Webhook: *c.out.Push, Call: c.rec.Call, Caller: c.callerName(), Ticket: c.ticket, Starters: c.holders.starters,
		From: origin{Subject: c.from.Subject, FormerID: c.from.FormerID, IssuedAt: c.from.IssuedAt, Path: c.from.Path}, Task: c.task, Aliases: c.aliases,
		HeldAs: c.heldAs, Gives: c.gives,
		doc: store.Doc{Kind: relayKind, Key: c.p.hexKey("relay", secret)},
	}
	c.relay = r
	c.out.Push = &wire.PushConfig{ID: r.Webhook.ID, TaskID: c.out.TaskID, URL: c.p.Config.PublicURL + pushPath + secret}
	return c.saveRelay(r)
}

func (c *Call) saveRelay(r *relay) (err error) {
	if r.doc.Value, err = json.Marshal(r); err != nil {
		return err
	}
	r.doc.Expires = time.Now().Add(unboundLife)
	if r.Task.ID != "" {
		r.doc.Group, r.doc.Expires = c.p.hexKey("relays", r.Task.Agent, r.Task.ID), time.Now().Add(relayLife)
	}
	if err := c.p.Store.Put(c.ctx, r.doc); err != nil {
		return err
	}
	r.doc.Version++
	return nil
}

func loadRelay(doc store.Doc) (*relay, error) {
	r := &relay{doc: doc}
	return r, json.Unmarshal(doc.Value, r)
}

// relays lists those of the call's task.
func (c *Call) relays() (all []*relay, err error) {
	if c.task.ID == "" {
		return nil, nil
	}
	docs, err := c.p.Store.Docs(c.ctx, store.DocFilter{Kind: relayKind, Group: c.p.hexKey("relays", c.agent.Name, c.task.ID)})
	for _, doc := range docs {
		r, err := loadRelay(doc)
		if err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, err
}

// bindRelay makes the call's relay good for its one task, once the reply or a notification has named that.
func (c *Call) bindRelay() error {
	r := c.relay
	if r == nil || r.Task.ID != "" {
		return nil
	}
	found, err := c.lookup(store.Query{Tasks: []string{c.task.ID}})
	if err != nil {
		return err
	}
	if len(found.Tasks) > 0 && found.Tasks[0].Owner != c.owner {
		c.task.ID = ""
		return errForeign
	}
	r.Task = c.task
	if err := c.saveRelay(r); !errors.Is(err, store.ErrConflict) {
		return err
	}
	doc, err := c.p.Store.Get(c.ctx, relayKind, r.doc.Key)
	if err != nil {
		return err
	}
	if c.relay, err = loadRelay(doc); err == nil && c.relay.Task.ID != c.task.ID {
		return errAgent.because(errors.New("the agent used one push URL for two tasks"))
	}
	return err
}

// dropUnusedRelay removes a relay that the agent did not take, or that got no task.
func (c *Call) dropUnusedRelay() {
	if c.relay != nil && c.in.Op != notification && (c.task.ID == "" || c.out.Op == wire.PushCreate) {
		_ = c.p.Store.Delete(context.WithoutCancel(c.ctx), relayKind, c.relay.doc.Key) // or else it expires
	}
}

// mapWebhooks shows the caller its own webhooks in place of the relays, and removes the relays of one that was deleted or replaced.
func (c *Call) mapWebhooks(e *wire.Event) error {
	if e.Kind == wire.KindError || c.task.ID == "" && endsTurn(e) {
		c.dropUnusedRelay()
		return nil
	}
	if e.Kind != wire.KindPushConfigs && c.out.Op != wire.PushDelete {
		return nil
	}
	relays, err := c.relays()
	if err != nil {
		return err
	}
	var shown []wire.PushConfig
	for _, r := range relays {
		gone := c.out.Op == wire.PushDelete && cmp.Or(r.Webhook.ID, c.task.ID) == cmp.Or(c.out.ConfigID, c.task.ID)
		for _, config := range e.Configs {
			if secret, _ := strings.CutPrefix(config.URL, c.p.Config.PublicURL+pushPath); c.p.hexKey("relay", secret) != r.doc.Key {
				gone = gone || c.out.Op == wire.PushCreate && config.ID == r.Webhook.ID && r.Call != c.rec.Call
				continue
			}
			if r.Webhook.ID != config.ID { // the agent chose it
				r.Webhook.ID = config.ID
				if err := c.saveRelay(r); err != nil && !errors.Is(err, store.ErrConflict) {
					return err
				}
			}
			r.Webhook.TaskID = c.task.ID
			shown = append(shown, r.Webhook)
		}
		if gone {
			if err := c.p.Store.Delete(c.ctx, relayKind, r.doc.Key); err != nil {
				return err
			}
		}
	}
	if e.Configs = shown; len(shown) == 0 && (c.out.Op == wire.PushGet || c.out.Op == wire.PushCreate) {
		return errNoTask.because(errors.New("the agent answered with a push configuration that hopguard did not make"))
	}
	return nil
}
