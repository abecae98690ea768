package targets

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/hopguard/hopguard/cardverify"
)

// A State sums up an agent's card.
type State string

// The states.
const (
	CallerOnly State = "none"       // it has no url, and so no card
	Unverified State = "unverified" // no card is in force, and calls get 503
	Verified   State = "verified"
	Proposed   State = "held"  // a change waits for the operator; scripts know it by this spelling
	Stale      State = "stale" // the accepted card is in force, but the last fetch failed
)

// Status is an agent's card as the operator sees it. Its text may quote the card.
type Status struct {
	State    State               `json:"state"`
	Cause    string              `json:"cause,omitempty"`  // what is wrong, if anything
	Digest   string              `json:"digest,omitempty"` // of the card in force
	Signed   bool                `json:"signed"`
	Proposed string              `json:"held,omitempty"` // the digest of the card that waits
	Changes  []cardverify.Change `json:"changes,omitempty"`
	Checked  time.Time           `json:"checked,omitzero"`

	AcceptedBy string `json:"accepted_by,omitempty"` // who put the card in force, if it took an operator
	Obstacle   string `json:"obstacle,omitempty"`    // why Accept would refuse the card that waits
}

type attempt struct {
	at  time.Time
	err error
}

// A state is replaced whole, so that a call sees one card throughout.
type state struct {
	pin      pin
	card     *Card
	changes  []cardverify.Change
	problem  error // why the accepted card is not in force
	obstacle error // why the proposed one cannot be
	fetch    attempt
}

// Status reports on the card.
func (a *Agent) Status() Status {
	if a.URL == "" {
		return Status{State: CallerOnly}
	}
	s := a.state.Load()
	status := Status{State: Verified, Changes: s.changes, Checked: s.fetch.at}
	if err := cmp.Or(s.fetch.err, s.problem, s.obstacle); err != nil {
		status.State, status.Cause = Stale, a.WithFile(err.Error())
	}
	if s.pin.Proposed != nil {
		status.State, status.Proposed = Proposed, s.pin.Proposed.Digest
	}
	if s.obstacle != nil {
		status.Obstacle = a.WithFile(s.obstacle.Error())
	}
	if s.card == nil {
		status.State, status.Cause = Unverified, cmp.Or(status.Cause, "the card has not been fetched yet")
	} else {
		status.Digest, status.Signed, status.AcceptedBy = s.card.Digest, s.card.source.Signature != nil, s.pin.Accepted.AcceptedBy
	}
	return status
}

// WithFile adds, to advice that names a `key`, that `serve --agent` has nowhere to set one.
func (a *Agent) WithFile(advice string) string {
	if !a.set.cfg.Single || !strings.Contains(advice, "`") {
		return advice
	}
	return advice + " (keys go in a file, which 'hopguard init URL' writes)"
}

// adopt puts a pin in force, and logs what that changes.
func (a *Agent) adopt(p pin, fetch attempt) {
	before, next := a.Status(), *a.state.Load()
	changed := next.pin != p
	if changed {
		next = a.stateOf(p)
	}
	next.fetch = fetch
	a.state.Store(&next)
	if changed {
		a.set.generation.Add(1)
	}

	after, log := a.Status(), a.set.log.With("agent", a.Name)
	if after.Digest != before.Digest && after.Digest != "" {
		if a.server != nil && before.Digest != "" {
			a.server.announce()
		}
		log.Info("card in force", "digest", after.Digest, "signed", after.Signed)
		for _, warning := range next.card.Warnings {
			log.Warn("card needs attention", "cause", warning)
		}
	}
	if after.Proposed != before.Proposed && after.Proposed != "" {
		log.Warn("card changed, and the change waits to be accepted", "see", "hopguard card diff "+a.Name, "take", "hopguard card accept "+a.Name)
	}
	switch {
	case after.Cause == before.Cause || after.Cause == "":
	case next.card == nil:
		log.Error("card is not verified, so the agent is not served", "cause", after.Cause)
	default:
		log.Warn("card failed, and the accepted one stays in force", "cause", after.Cause)
	}
}

func (a *Agent) stateOf(p pin) state {
	s := state{pin: p}
	if p.Accepted == nil {
		return s
	}
	if a.MCP != nil {
		return a.toolsState(p)
	}
	var proposed *cardverify.Card
	if p.Proposed != nil {
		proposed, s.obstacle = a.Source.Reverify(p.Proposed.Raw, p.Proposed.Key)
		if s.obstacle == nil {
			s.changes, s.problem = p.Accepted.changesTo(proposed)
			s.obstacle = a.acceptable(p, proposed)
		}
	}
	accepted, err := a.Source.Reverify(p.Accepted.Raw, p.Accepted.Key)
	if err == nil {
		err = a.checkIssuers(accepted)
	}
	if err != nil {
		s.problem = fmt.Errorf("the accepted card fails under this configuration: %w", err)
		return s
	}
	s.card = newCard(a, accepted, proposed)
	return s
}
