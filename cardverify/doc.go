// Package cardverify fetches, verifies, compares, rewrites and signs A2A agent
// cards, in the shapes of protocol 0.2, 0.3 and 1.0.
//
// A [Source] says where a card lives and whose signature it needs:
//
//	source, err := cardverify.NewSource("https://agent.example.com", cardverify.Options{})
//	raw, err := source.Fetch(ctx)
//	card, err := source.Verify(ctx, raw)
//
// Fetch and Verify fail with an [*Error] that names the check. [Diff] tells what
// changed between two cards, and [Card.Rewrite] makes the card that a proxy
// serves in the agent's place.
package cardverify

import "fmt"

// A Check is one of the things that are verified about a card.
type Check string

// The checks.
const (
	CheckTLS       Check = "tls"
	CheckRedirects Check = "redirects"
	CheckFetch     Check = "fetch" // the agent answered, with something to verify
	CheckOrigin    Check = "origin"
	CheckShape     Check = "shape"
	CheckSignature Check = "signature"
	CheckSchemes   Check = "schemes"
)

// An Error is a failed check. Its text may quote the card, so it is for the
// operator and not for a caller.
type Error struct {
	Check Check
	Err   error
}

func (e *Error) Error() string { return string(e.Check) + ": " + e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

func failed(check Check, format string, args ...any) error {
	return &Error{check, fmt.Errorf(format, args...)}
}
