package confirm

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/termtext"
)

// This file has what hopguard says about a hold, to someone who has never heard of taint.

// A Status says where a hold stands.
type Status struct {
	// Tone is "waiting", "good", "bad" or "plain". Only a request that has been carried out is good.
	Tone  string   `json:"tone"`
	Label string   `json:"label"` // in a word or two
	Title string   `json:"title"`
	Text  []string `json:"text"`
}

// A wording speaks of one hold to one person.
type wording struct {
	h   *approvals.Hold
	to  approvals.Decider
	now time.Time
}

// pick chooses between what the user is told and what an operator is told.
func (w wording) pick(user, operator string) string {
	if w.to.Operator {
		return operator
	}
	return user
}

// agent names a configured caller. Any other is an app.
func (w wording) agent(name string) string {
	if name == "" {
		return w.pick("your app", "the user's app")
	}
	return quoted(name)
}

// quoted sets a name apart, since agents are often named by plain words, such as "travel".
func quoted(name string) string { return "“" + termtext.Safe(name) + "”" }

func quotedList(names []string) string {
	all := make([]string, len(names))
	for i, name := range names {
		all[i] = quoted(name)
	}
	return list(all)
}

// brief returns the tone and the label of a hold's Status.
func brief(h *approvals.Hold, to approvals.Decider) (tone, label string) {
	switch h.State {
	case call.HoldPending:
		if to.Operator || to.May(h) {
			return "waiting", "Waiting"
		}
		return "plain", "With an operator"
	case call.HoldApproved:
		return "waiting", "Not sent yet"
	case call.HoldSending:
		return "waiting", "Sending"
	case call.HoldDone:
		if unfinished(h) {
			return "plain", "Sent"
		}
		return "good", "Sent"
	case call.HoldFailed:
		return "bad", "Failed"
	case call.HoldUnknown:
		return "bad", "Outcome unknown"
	case call.HoldDenied:
		return "plain", "Denied"
	case call.HoldCanceled:
		return "plain", "Cancelled"
	}
	return "plain", "Expired"
}

// unfinished reports whether the target was still at work, or had a question, when it answered.
func unfinished(h *approvals.Hold) bool { return h.Answered && h.Task != "" && !h.TaskOver }

const nothingDone = "Nothing has been done."

func (w wording) status() (s Status) {
	h, target := w.h, quoted(w.h.Target())
	s.Tone, s.Label = brief(h, w.to)
	var text string
	switch {
	case h.State == call.HoldPending:
		s.Title, text = w.question()
	case h.State == call.HoldApproved && h.NeedsOwner(w.now):
		s.Title = "Approved, but not sent yet"
	case !h.State.Settled():
		s.Title, text = "Sending it to "+target, "It is sent only once. Its answer has not come yet."
	case h.State == call.HoldDone && unfinished(h):
		s.Title, text = "Sent to "+target, "It was sent once. "+target+" had not finished when it answered."+w.pick(" Go back to your conversation to carry on.", "")
	case h.State == call.HoldDone:
		s.Title, text = "Sent to "+target, "It was sent once."+w.pick(" You can close this page. There is no need to ask again.", "")
	case h.State == call.HoldFailed && h.Answered:
		s.Title, text = target+" says that it failed", "It was sent once, and will not be sent again."
	case h.State == call.HoldFailed:
		s.Title, text = "It failed, and never reached "+target, nothingDone+" It will not be tried again."
	case h.State == call.HoldUnknown:
		s.Title, text = "It is unknown whether this was done", "It was sent to "+target+", but no clear answer came back. Check whether it was done before anyone tries again."
	case h.State == call.HoldDenied:
		s.Title, text = "It was not sent", nothingDone
	case h.State == call.HoldCanceled:
		s.Title, text = "It was cancelled", nothingDone+" It was withdrawn before it could be sent."
	default:
		s.Title, text = "It has expired", nothingDone+" It was not approved and sent in time."
	}
	s.Text = slices.DeleteFunc([]string{text, w.tokenNote(), h.Detail, w.decided()}, func(s string) bool { return s == "" })
	return s
}

func (w wording) question() (title, text string) {
	expires := " It expires " + relative(w.h.Expires, w.now) + "."
	sofar := "Nothing has been done yet."
	if w.h.Detail != "" { // it is pending again, and the Detail says whether it may have been sent
		sofar = "It needs a new decision."
	}
	switch {
	case w.to.May(w.h):
		return "Send this to " + quoted(w.h.Target()) + "?", sofar + expires
	case w.to.Operator:
		return "Another operator must decide this", "This is your own request, so you cannot decide it." + expires
	}
	return "An operator must decide this", sofar + " If it is approved, it is sent by itself." + expires
}

func (w wording) tokenNote() string {
	if !w.h.NeedsOwner(w.now) {
		return ""
	}
	return w.pick("Your sign-in with the assistant has run out. Once this is approved, go back to your conversation within ten minutes "+
		"and ask for the same thing again. It is then sent, once.", approvals.NeedsOwnerNote)
}

func (w wording) decided() string {
	h := w.h
	if h.DecidedBy == "" {
		return ""
	}
	verb, who := "Approved", "an operator"
	if h.State == call.HoldDenied {
		verb = "Denied"
	}
	if h.ByUser {
		who = "you"
	}
	text := fmt.Sprintf("%s by %s %s.", verb, w.pick(who, termtext.Safe(h.DecidedBy)), relative(h.Decided, w.now))
	if h.Remembered > 0 {
		text += " " + termtext.Count(h.Remembered, "value") + " will be allowed from now on."
	}
	return text
}

// askedNote says whose words began the chain. Only a caller with no model passes on the user's own for certain.
func (w wording) askedNote(asked string, verbatim bool) string {
	switch {
	case !w.h.HasUser():
		return "No user is behind this request."
	case asked == "" && len(w.h.Path) <= 1:
		return "hopguard saw no earlier message. This request comes straight from " + w.agent(w.h.Caller) + "."
	case asked == "":
		return "hopguard has not kept the message that began this."
	case verbatim:
		return ""
	}
	return "As " + w.agent(w.h.Starter) + " passed it on. An assistant may have reworded it."
}

// maxNamed bounds the marked values that the reasons name. All are marked in place.
const maxNamed = 5

func (w wording) why(marked []Span, unknown []call.Target, mayRepeat bool) (why []string) {
	h := w.h
	// What the company's own rules look for is not for the user whom they check.
	if h.OperatorOnly && !w.to.Operator {
		why = append(why, "Your organisation has an operator check requests like this one.")
	} else {
		for _, rule := range h.Rules {
			why = append(why, "A rule of your organisation says: "+quoted(rule))
		}
	}
	for _, value := range marked[:min(len(marked), maxNamed)] {
		why = append(why, value.Mark.reason(value.Text, w.pick("you", "the user")))
	}
	if more := len(marked) - maxNamed; more > 0 {
		why = append(why, "The request has "+termtext.Count(more, "more marked value")+".")
	}
	for _, t := range unknown[:min(len(unknown), maxNamed)] {
		why = append(why, w.unknown(t))
	}
	if more := len(unknown) - maxNamed; more > 0 {
		why = append(why, "The request has "+termtext.Count(more, "more new value")+".")
	}
	if h.OverLimit {
		why = append(why, "Many requests have gone through without a check lately, so this one is checked although nothing in it is new.")
	}
	if len(h.Sources) > 0 {
		why = append(why, fmt.Sprintf("Before it wrote this, %s read text from %s. Text from outside can trick an assistant into doing things that %s never asked for.",
			w.agent(w.h.Caller), quotedList(h.Sources), w.pick("you", "the user")))
	}
	if mayRepeat {
		why = append(why, "It may be an earlier request in other words.")
	}
	return why
}

// unknown says why a target needs a look.
func (w wording) unknown(t call.Target) string {
	if t.Kind == "" {
		return "The request has a detail, " + quoted(t.Path) + ", that hopguard cannot check."
	}
	return "The " + kindName(t.Kind) + " " + quoted(approvals.Excerpt(t.Value, 100)) + " in " + quoted(t.Path) + " is new: " +
		w.pick("you have not named it in this conversation", "the user has not named it in this conversation") + ", and it is not on any list of safe ones."
}

func earlierText(h *approvals.Hold, now time.Time) string {
	const earlier = "An earlier request like this one "
	switch h.State {
	case call.HoldPending:
		return earlier + "is waiting too. If both are approved, both are sent."
	case call.HoldApproved, call.HoldSending:
		return earlier + "has been approved already. This one could do the same thing twice."
	case call.HoldDone:
		return earlier + "was sent " + relative(h.Settled, now) + ". This one could do the same thing twice."
	case call.HoldUnknown:
		return earlier + "was sent, and may have been carried out. This one could do the same thing twice."
	case call.HoldFailed:
		return earlier + "failed."
	case call.HoldDenied:
		return earlier + "was denied."
	}
	return earlier + "was never sent."
}

// relative says how far t is from now. Unlike a time of day, that needs no time zone.
func relative(t, now time.Time) string {
	var span string
	switch d := t.Sub(now).Abs(); {
	case d < time.Minute && t.After(now):
		return "in under a minute"
	case d < time.Minute:
		return "just now"
	case d < 90*time.Minute:
		span = termtext.Count(int(d.Round(time.Minute).Minutes()), "minute")
	case d < 48*time.Hour:
		span = termtext.Count(int(d.Round(time.Hour).Hours()), "hour")
	default:
		span = termtext.Count(int(d.Hours()/24), "day")
	}
	if t.After(now) {
		return "in " + span
	}
	return span + " ago"
}

// list writes names as a sentence does.
func list(names []string) string {
	last := len(names) - 1
	if last < 1 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:last], ", ") + " and " + names[last]
}
