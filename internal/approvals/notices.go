package approvals

import (
	"time"

	"github.com/hopguard/hopguard/internal/call"
)

const (
	// On a caller and subject. It spares the calls of everyone else a look at their holds.
	markHeld = "held:" // + a target for which it may have a live hold
	// On a conversation. An agent may swallow what it is told about a hold, so
	// hopguard itself tells whoever started the chain.
	markHold    = "hold:"    // + the id of a hold that an agent in it has met
	markNoticed = "noticed:" // + the id of one whose outcome has been told
	// On a task's handle:
	markAlias = "alias" // the id of the hold that made it, by which its owner knows it

	noticeLife = 7 * 24 * time.Hour
)

// Marks returns those that must be stored before h is. caller is the key of its
// caller and subject. inChain is set unless that caller started the chain itself.
func (h *Hold) Marks(caller call.Key, inChain bool) []call.Mark {
	marks := []call.Mark{{Holder: caller, Name: markHeld + h.Agent, Expires: h.Expires.Add(24 * time.Hour)}}
	if inChain {
		marks = append(marks, call.Mark{Holder: h.Conversation, Name: markHold + h.ID, Expires: h.Expires.Add(noticeLife)})
	}
	return marks
}

// MayHave reports whether a caller may have a live hold at a target.
func MayHave(caller call.Key, target string, facts *call.Facts) bool {
	return facts.Has(caller, markHeld+target)
}

// Unnoticed lists the holds of a conversation whose outcome its user has not been told.
func Unnoticed(conversation call.Key, facts *call.Facts) (ids []string) {
	for id := range facts.Marks(conversation, markHold) {
		if !facts.Has(conversation, markNoticed+id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Noticed returns the mark that says that the conversation has been told h's outcome.
func (h *Hold) Noticed() call.Mark {
	return call.Mark{Holder: h.Conversation, Name: markNoticed + h.ID, Expires: h.Expires.Add(noticeLife)}
}

// Alias returns the mark by which a task that a hold made goes on having the hold's id.
func Alias(task call.Task, hold string) call.Mark {
	return call.Mark{Holder: task.Handle, Name: markAlias, Value: []byte(hold), Expires: call.ForGood}
}

// AliasOf returns the id of the hold that made a task, or "".
func AliasOf(task call.Task, facts *call.Facts) string {
	alias, _ := facts.Mark(task.Handle, markAlias)
	return string(alias)
}
