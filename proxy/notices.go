package proxy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
)

// maxNotices bounds the holds that one reply tells of.
const maxNotices = 10

// notices are what hopguard tells whoever started a chain about the holds in it.
// The agent that met a hold may swallow what it was told, or lie about it.
type notices struct {
	first string // said before them, about this very call
	text  string
	holds int // that text covers
	read  time.Time
}

// findNotices brings the notices up to date with the conversation, whose marks follow has just loaded.
func (s *passage) findNotices(ctx context.Context, out call.Output) error {
	n := &s.notices
	if s.caller.Ticket != nil || !s.target.Delegates() || out.Kind != call.Said || s.action.Effect == call.Lists {
		n.text = n.first
		return nil
	}
	ids := approvals.Unnoticed(s.follower.Task.Memory, s.facts.Facts)
	if n.text != "" && len(ids) == n.holds && !out.EndsTurn && time.Since(n.read) < time.Second {
		return nil // a stream may have thousands of events
	}
	var sentences []string
	if n.first != "" {
		sentences = append(sentences, n.first)
	}
	for _, id := range ids[max(0, len(ids)-maxNotices):] {
		h, err := s.p.holds.Get(ctx, id)
		if errors.Is(err, approvals.ErrNotFound) {
			continue
		}
		if err != nil {
			return err
		}
		sentences = append(sentences, "hopguard: "+h.Sentence(s.p.Config.PublicURL))
		// A poll may be a program's, so an outcome counts as told only in the reply to a message.
		if h.State.Settled() && out.EndsTurn && s.action.Effect == call.Works {
			s.mark(h.Noticed())
		}
	}
	if more := len(ids) - maxNotices; more > 0 {
		sentences = append(sentences, fmt.Sprintf("hopguard: %d earlier requests were held too. See %s", more, s.p.Config.PublicURL+approvals.ConfirmPath))
	}
	n.text, n.holds, n.read = strings.Join(sentences, "\n"), len(ids), time.Now()
	return nil
}
