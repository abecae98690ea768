package taint

import (
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/seal"
	"github.com/hopguard/hopguard/sanitize"
)

// How a target is known, as records say it.
const (
	byUser     = "user"
	byTool     = "vouched"
	byOperator = "listed"
	byChoice   = "remembered"
)

// Known says which targets untrusted text could not have chosen. It is a list of what
// is allowed, so an attacker gains nothing by spelling a planted value another way.
type Known struct {
	*Tracker
	sealer seal.Sealer
	listed Listed

	rules   map[tool]*Rule
	vouches map[tool]Vouches
}

type tool struct{ server, name string }

// Known returns the judge of targets. known is the operator's list.
func (t *Tracker) Known(sealer seal.Sealer, known map[string][]string, servers map[string]*config.Server) *Known {
	k := &Known{t, sealer, NewListed(known), map[tool]*Rule{}, map[tool]Vouches{}}
	for server, s := range servers {
		for name, settings := range s.Tools {
			if settings.Judged() {
				k.rules[tool{server, name}] = NewRule(settings.Targets, settings.Content)
			}
			if len(settings.Vouches) > 0 {
				k.vouches[tool{server, name}] = NewVouches(settings.Vouches)
			}
		}
	}
	return k
}

// Judges reports whether any tool has a Rule. If none has, nothing need be kept for one.
func (k *Known) Judges() bool { return len(k.rules) > 0 }

// Rule returns a tool's, or nil if it has neither `targets` nor `content`.
func (k *Known) Rule(server, name string) *Rule { return k.rules[tool{server, name}] }

// Vouches returns a tool's, or nil.
func (k *Known) Vouches(server, name string) Vouches { return k.vouches[tool{server, name}] }

// Holders returns the keys whose marks Judge reads.
func (k *Known) Holders(c call.Caller, targets []call.Target) (holders []call.Key) {
	for _, t := range targets {
		if judgeable(t) {
			holders = append(holders, k.vouchedKey(c.Subject, t.Kind, Plain(t.Kind, t.Value)))
		}
	}
	if c.Ticket != nil && len(holders) > 0 {
		holders = append(holders, k.wordsKey(c.Ticket.Conversation))
	}
	return append(holders, k.SubjectKey(c.Subject))
}

func judgeable(t call.Target) bool { return t.Kind != "" && len(t.Value) <= maxTarget }

// Judge returns the targets, each with how it is known, if it is. values are those of the same request.
func (k *Known) Judge(c call.Caller, targets []call.Target, values Values, facts *call.Facts) []call.Target {
	judged := slices.Clone(targets)
	var words []message
	opened := c.Ticket == nil // a call that starts a chain has no message above it
	for i, t := range judged {
		plain := Plain(t.Kind, t.Value)
		switch {
		case !judgeable(t):
			continue
		case k.listed.has(t.Kind, plain):
			judged[i].Known = byOperator
			continue
		case facts.Has(k.vouchedKey(c.Subject, t.Kind, plain), markVouched):
			judged[i].Known = byTool
			continue
		case !opened:
			words, opened = k.messages(c.Ticket.Conversation, facts), true
		}
		if slices.ContainsFunc(words, func(m message) bool { return says(m.text, t.Kind, plain) && values.fromUser(t.Value, m.by, facts) }) {
			judged[i].Known = byUser
		}
	}
	return judged
}

// fromUser reports whether a target in a speaker's message is the user's own, and not one that a model repeats.
func (vs Values) fromUser(target string, by speaker, facts *call.Facts) bool {
	if by == speakerPerson {
		return true
	}
	var usersFirst, othersFirst bool
	letters := lettersOf(Plain(kindURL, target))
	sanitize.Values(target, func(_, text string) {
		i := slices.IndexFunc(vs.list, func(v value) bool { return v.text == text })
		switch {
		case i < 0 || !facts.Has(vs.list[i].key, markSaid):
			othersFirst = othersFirst || i < 0 || len(facts.Names(vs.list[i].key, markSaid)) > 0
		case lettersOf(text) == letters || "www"+lettersOf(text) == letters:
			usersFirst = true
		}
	})
	return usersFirst || by == speakerNewModel && !othersFirst
}

func lettersOf(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, s)
}

// Remembered returns the targets, with those known that a person has chosen to remember.
func Remembered(targets, remembered []call.Target) []call.Target {
	targets = slices.Clone(targets)
	chosen := map[call.Target]bool{}
	for _, t := range remembered {
		chosen[compared(t)] = true
	}
	for i, t := range targets {
		if t.Known == "" && judgeable(t) && chosen[compared(t)] {
			targets[i].Known = byChoice
		}
	}
	return targets
}

// Same reports whether two targets are one value of one kind.
func Same(a, b call.Target) bool { return compared(a) == compared(b) }

func compared(t call.Target) call.Target {
	return call.Target{Kind: t.Kind, Value: Plain(t.Kind, t.Value)}
}

// Unknown returns those of targets that are not known.
func Unknown(targets []call.Target) []call.Target {
	return slices.DeleteFunc(slices.Clone(targets), func(t call.Target) bool { return t.Known != "" })
}

// Rememberable returns the unknown targets that a person may choose to remember, each value once.
func Rememberable(targets []call.Target) (values []call.Target) {
	seen := map[call.Target]bool{}
	for _, t := range targets {
		if t.Known == "" && judgeable(t) && !seen[compared(t)] {
			seen[compared(t)], values = true, append(values, t)
		}
	}
	return values
}

// TargetLabels returns "path:kind" for the unknown targets, and "path:kind:how" for
// the known ones, as records have them. Neither has a value.
func TargetLabels(targets []call.Target) (unknown, known []string) {
	for _, t := range targets {
		if t.Known == "" {
			unknown = append(unknown, t.Path+":"+t.Kind)
		} else {
			known = append(known, t.Path+":"+t.Kind+":"+t.Known)
		}
	}
	return sorted(unknown), sorted(known)
}

const markWindow = "unconfirmed" // on a subject; the value names the window in which its calls are counted

// Window returns the counter of a subject's calls that pass with no person, and the
// mark that keeps it for one period from its first call. Calls that race to open a window agree on its name.
func (k *Known) Window(subject call.Key, period time.Duration, facts *call.Facts, now time.Time) (counter call.Key, marks []call.Mark) {
	holder := k.SubjectKey(subject)
	window, open := facts.Mark(holder, markWindow)
	if !open {
		window = strconv.AppendInt(nil, now.UnixNano()/int64(period), 10)
		marks = append(marks, call.Mark{Holder: holder, Name: markWindow, Value: window, Expires: now.Add(period)})
	}
	return k.name("unconfirmed", subject.Raw(), string(window)), marks
}
