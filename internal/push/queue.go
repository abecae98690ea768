// Package push delivers notifications to callers' webhooks: durably, in order
// for each webhook, with retries, and only to addresses that its Guard permits.
package push

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	// Window is how long a notification is retried.
	Window = time.Hour

	kind       = "push-delivery"
	timeout    = 10 * time.Second
	lease      = timeout + 5*time.Second // after which another replica takes over an attempt
	maxBackoff = 5 * time.Minute
	maxSenders = 256
	// One subject's slow webhooks must not take every sender from the rest.
	subjectSenders = 32
)

// A Delivery is one notification on its way to a caller.
type Delivery struct {
	To          call.Webhook `json:"to"`
	Body        []byte       `json:"body"`
	ContentType string       `json:"content_type"`
	Record      audit.Record `json:"record"` // completed with the outcome
	Attempts    int          `json:"attempts"`
}

// A Queue holds deliveries in the store, where any replica may pick them up.
type Queue struct {
	store      *store.Store
	log        *slog.Logger
	transports map[string]*http.Transport // by scheme: a connection checked for https never carries http
	wake       chan line

	mu      sync.Mutex
	busy    map[string]bool // by webhook
	senders map[string]int  // by subject
}

// NewQueue returns a Queue that trusts roots, or the system's if roots is nil.
func NewQueue(s *store.Store, guard Guard, roots *x509.CertPool, log *slog.Logger) *Queue {
	transport := func(secure bool) *http.Transport {
		return &http.Transport{
			DialContext:     guard.dialer(secure),
			TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			IdleConnTimeout: time.Minute, MaxIdleConns: maxSenders, MaxIdleConnsPerHost: maxSenders,
		}
	}
	return &Queue{
		store: s, log: log, wake: make(chan line, maxSenders), busy: map[string]bool{}, senders: map[string]int{},
		transports: map[string]*http.Transport{"https": transport(true), "http": transport(false)},
	}
}

// Add stores d behind the webhook's earlier deliveries, or returns ErrBacklog.
func (q *Queue) Add(ctx context.Context, subject, webhook string, d Delivery) error {
	waiting, err := q.store.Docs(ctx, store.DocFilter{Kind: kind, Prefix: subject + "/", Limit: subjectBacklog.count, KeysOnly: true})
	if err != nil {
		return err
	}
	if full(waiting, webhook) {
		return ErrBacklog
	}
	value, err := json.Marshal(d)
	if err != nil {
		return err
	}
	now := time.Now()
	if err := q.store.Put(ctx, store.Doc{Kind: kind, Key: newKey(subject, now, len(value)), Group: webhook, Value: value, Due: now}); err != nil {
		return err
	}
	q.nudge(line{subject, webhook})
	return nil
}

// A line is the deliveries for one webhook.
type line struct{ subject, webhook string }

// nudge spares a line the wait for the next look at the store.
func (q *Queue) nudge(l line) {
	select {
	case q.wake <- l:
	default:
	}
}

// Run delivers until ctx ends, and then waits for the attempts in flight.
func (q *Queue) Run(ctx context.Context) {
	var senders sync.WaitGroup
	defer senders.Wait()
	start := func(l line) {
		if q.claim(l.subject, l.webhook) {
			senders.Go(func() { q.drain(ctx, l.subject, l.webhook) })
		}
	}
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case l := <-q.wake:
			start(l)
		case <-tick:
			// While the store is down calls fail and say so; this just tries again.
			due, _ := q.store.Docs(ctx, store.DocFilter{Kind: kind, DueBy: time.Now(), KeysOnly: true})
			for _, doc := range due {
				start(line{subjectOf(doc.Key), doc.Group})
			}
		}
	}
}

func (q *Queue) claim(subject, webhook string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.busy[webhook] || len(q.busy) >= maxSenders || q.senders[subject] >= subjectSenders {
		return false
	}
	q.busy[webhook] = true
	q.senders[subject]++
	return true
}

// drain sends a webhook's deliveries, oldest first, until one has to wait.
func (q *Queue) drain(ctx context.Context, subject, webhook string) {
	docs, err := q.store.Docs(ctx, store.DocFilter{Kind: kind, Group: webhook, KeysOnly: true})
	slices.SortFunc(docs, func(a, b store.Doc) int { return strings.Compare(a.Key, b.Key) })
	done := len(docs) > 0
	for ; done && len(docs) > 0 && ctx.Err() == nil; docs = docs[1:] {
		done, err = q.attempt(context.WithoutCancel(ctx), docs[0].Key)
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrNotFound) {
		q.log.Error("push delivery is interrupted", "error", err)
	}
	q.mu.Lock()
	delete(q.busy, webhook)
	if q.senders[subject]--; q.senders[subject] == 0 {
		delete(q.senders, subject)
	}
	q.mu.Unlock()
	if done {
		q.nudge(line{subject, webhook}) // more may have come meanwhile
	}
}

// attempt tries one delivery, and reports whether it has left the queue.
func (q *Queue) attempt(ctx context.Context, key string) (done bool, err error) {
	doc, err := q.store.Get(ctx, kind, key)
	if err != nil || doc.Due.After(time.Now()) {
		return false, err
	}
	var d Delivery
	if err := json.Unmarshal(doc.Value, &d); err != nil {
		return false, err
	}
	doc.Due = time.Now().Add(lease)
	if err := q.store.Put(ctx, doc); err != nil {
		return false, err
	}
	doc.Version++
	d.Attempts++

	status, err := 0, errors.New("it was not delivered within an hour")
	if time.Since(d.Record.Time) < Window {
		status, err = q.send(ctx, &d)
	}
	doc.Due = time.Now().Add(min(time.Second<<min(d.Attempts-1, 10), maxBackoff))
	if err != nil && !errors.Is(err, ErrAddress) && doc.Due.Sub(d.Record.Time) < Window {
		if doc.Value, err = json.Marshal(d); err != nil {
			return false, err
		}
		return false, q.store.Put(ctx, doc)
	}

	d.Record.Kind, d.Record.Protocol = audit.KindNotification, "a2a"
	d.Record.Status, d.Record.Detail = status, fmt.Sprintf("delivered on attempt %d", d.Attempts)
	if err != nil {
		d.Record.Status, d.Record.Reason = http.StatusBadGateway, "upstream_failed"
		d.Record.Detail = fmt.Sprintf("given up on attempt %d: %v", d.Attempts, err)
		q.log.Warn("a push notification was not delivered", "call", d.Record.Call, "error", err)
	}
	if err := q.store.Commit(ctx, store.Change{Record: &d.Record}); err != nil {
		return false, err
	}
	return true, q.store.Delete(ctx, kind, key)
}

// send uses the transport itself, which follows no redirect: one could lead anywhere with the caller's secret.
func (q *Queue) send(ctx context.Context, d *Delivery) (status int, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, d.To.URL, bytes.NewReader(d.Body))
	if err != nil || q.transports[req.URL.Scheme] == nil {
		return 0, ErrAddress
	}
	req.Header.Set("Content-Type", d.ContentType)
	req.Header.Set("User-Agent", "hopguard")
	req.Header.Set("Hopguard-Call", d.Record.Call)
	req.Header.Set("Hopguard-Trust", "untrusted")
	if d.To.Token != "" { // receivers differ in which name they read
		req.Header.Set("X-A2A-Notification-Token", d.To.Token)
		req.Header.Set("A2A-Notification-Token", d.To.Token)
	}
	if d.To.Scheme != "" && d.To.Credentials != "" {
		req.Header.Set("Authorization", d.To.Scheme+" "+d.To.Credentials)
	}
	resp, err := q.transports[req.URL.Scheme].RoundTrip(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return 0, fmt.Errorf("the webhook answered %d", resp.StatusCode)
	}
	return resp.StatusCode, nil
}
