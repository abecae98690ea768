package taint

import (
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/sources"
)

// The user's words are kept, sealed, with their conversation, so that a tool
// call anywhere down the chain can be judged on them.
const (
	markWords = "words:" // + a slot; the value is a speaker and a message
	markTurns = "turns"  // on the conversation's own key: how many messages have been kept
	// On a subject: some agent or tool has said something to a model of theirs.
	markHeard = "heard"

	wordsLife = 24 * time.Hour
	maxWords  = 16 << 10 // bytes of one message
	maxTurns  = 32       // past which a message replaces the oldest
)

// A speaker says how far a message is certain to be the user's own.
type speaker byte

const (
	speakerPerson speaker = 'p'
	// A model wrote it that has been told nothing, as far as hopguard has noted.
	speakerNewModel speaker = 'n'
	// A model wrote it, which is not tainted now but may remember output from long ago. Only a value
	// that the user is on record as saying first counts. Of other text, such as a name, there is no such record.
	speakerModel speaker = 'm'
)

func (k *Known) wordsKey(conversation call.Key) call.Key { return k.name("words", conversation.Raw()) }

// SubjectKey returns the key of the marks that Keep and Window read.
func (k *Known) SubjectKey(subject call.Key) call.Key {
	return k.name("subject's marks", subject.Raw())
}

// Heard returns the mark that notes that a model of this subject's has been given output.
func (k *Known) Heard(subject call.Key, now time.Time) call.Mark {
	return call.Mark{Holder: k.SubjectKey(subject), Name: markHeard, Expires: now.Truncate(24 * time.Hour).Add(valueLife + 24*time.Hour)}
}

// Keep returns the marks that keep a message as the user's words, if it is: it
// must start a chain, and come from a person or from a caller with no taint.
// opens says that the message opens the conversation.
func (k *Known) Keep(c call.Caller, taint sources.Set, body call.Body, conversation call.Key, opens bool, facts *call.Facts, now time.Time) []call.Mark {
	if c.Ticket != nil || c.Anonymous() || c.Model() && taint != "" {
		return nil
	}
	by := speakerModel
	if !c.Model() {
		by = speakerPerson
	} else if !facts.Has(k.SubjectKey(c.Subject), markHeard) {
		by = speakerNewModel
	}
	var marks []call.Mark
	turn := 0
	if !opens {
		kept, _ := facts.Mark(conversation, markTurns)
		turn, _ = strconv.Atoi(string(kept))
		turn++
		marks = append(marks, call.Mark{Holder: conversation, Name: markTurns, Value: strconv.AppendInt(nil, int64(turn), 10), Expires: now.Add(wordsLife)})
	}
	holder := k.wordsKey(conversation)
	sealed := k.sealer.Seal(markWords+holder.Raw(), append([]byte{byte(by)}, wordsOf(body.Content())...))
	return append(marks, call.Mark{Holder: holder, Name: markWords + strconv.Itoa(turn%maxTurns), Value: sealed, Expires: now.Add(wordsLife)})
}

// wordsOf returns a message's texts and the values in its data, each on lines of its own.
func wordsOf(content call.Content) string {
	var b strings.Builder
	add := func(s string) bool {
		b.WriteString(s[:min(len(s), maxWords+1)])
		b.WriteByte('\n')
		return b.Len() <= maxWords
	}
	for _, text := range content.Texts {
		if !add(text) {
			return cut(b.String())
		}
	}
	for _, data := range content.Data {
		if !call.Leaves(data, add) {
			return cut(b.String())
		}
	}
	return b.String()
}

// cut ends a text at a space within the bound. Cut in the middle, "bob@example.com" would become "bob@example.co".
func cut(text string) string {
	return text[:max(0, strings.LastIndexFunc(text[:maxWords], unicode.IsSpace))]
}

// A message is one that Keep has kept.
type message struct {
	by   speaker
	text string
}

func (k *Known) messages(conversation call.Key, facts *call.Facts) (all []message) {
	holder := k.wordsKey(conversation)
	for _, sealed := range facts.Marks(holder, markWords) {
		if plain, err := k.sealer.Open(markWords+holder.Raw(), sealed); err == nil && len(plain) > 0 {
			all = append(all, message{speaker(plain[0]), string(plain[1:])})
		}
	}
	return all
}
