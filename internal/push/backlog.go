package push

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/store"
)

// ErrBacklog means that the webhook, or its subject, has too much waiting.
var ErrBacklog = errors.New("the webhook has too many notifications waiting")

// A backlog is an amount of deliveries that wait.
type backlog struct{ count, bytes int }

// Without these, an agent could fill the disk by notifying a webhook that is
// dead, and one subject could take it from the rest.
var (
	webhookBacklog = backlog{count: 1000, bytes: 64 << 20}
	subjectBacklog = backlog{count: 5000, bytes: 256 << 20}
)

func (b *backlog) add(size int) { b.count, b.bytes = b.count+1, b.bytes+size }

func (b *backlog) reaches(limit backlog) bool {
	return b.count >= limit.count || b.bytes >= limit.bytes
}

// full reports whether a subject's waiting deliveries leave no room for another to webhook.
// The new one is not counted, or one as large as limits.event allows might never fit.
func full(waiting []store.Doc, webhook string) bool {
	var ofSubject, ofWebhook backlog
	for _, doc := range waiting {
		size := sizeOf(doc.Key)
		ofSubject.add(size)
		if doc.Group == webhook {
			ofWebhook.add(size)
		}
	}
	return ofSubject.reaches(subjectBacklog) || ofWebhook.reaches(webhookBacklog)
}

// newKey sorts by subject and then by time. It ends with the delivery's size,
// so that a backlog is measured without reading it.
func newKey(subject string, now time.Time, size int) string {
	return fmt.Sprintf("%s/%016x%s/%d", subject, now.UnixNano(), rand.Text(), size)
}

func subjectOf(key string) string {
	subject, _, _ := strings.Cut(key, "/")
	return subject
}

func sizeOf(key string) int {
	size, _ := strconv.Atoi(key[strings.LastIndexByte(key, '/')+1:]) // newKey wrote it
	return size
}
