package identity

import (
	"slices"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/config"
)

var (
	errNoFrontEnd = call.Refuse(call.DelegationDenied, "only a front end with `confirms: true` may ask for a user here, and it must show its key or certificate, or use its listener; a person opens the link in a browser")
	errNoUser     = call.Refuse(call.Unauthenticated, "a front end must send the token of the user whom it asks")
	errOtherAgent = call.Refuse(call.InvalidToken, "the user's token is not for an agent that this front end may call")
)

// CheckFrontEnd refuses all but a front end that may decide holds for the user whose token it shows.
func (id *Identifier) CheckFrontEnd(c call.Caller, door Door) error {
	if c.Stranger() {
		return errNoUser
	}
	// A client id does not count. It is in the user's token, which an agent may have been given.
	proven := c.Shown.APIKey || c.Shown.Certificate || door.Listener != nil
	if c.Agent == nil || !c.Agent.Confirms || !proven || c.Ticket != nil {
		return errNoFrontEnd
	}
	if c.Token == nil || c.Token.Hop != nil || c.Token.Machine || c.Shown.OwnToken {
		return errNoUser
	}
	for _, target := range id.Agents.names {
		if target.URL != "" && c.Agent.Calls(target.Name) && takes(target, c) {
			return nil
		}
	}
	return errOtherAgent
}

// takes reports whether the caller's token is of an issuer and an audience that the target takes.
func takes(target *config.Agent, c call.Caller) bool {
	return CheckToken(c, target) == nil && (len(target.Issuers) == 0 || slices.Contains(target.Issuers, c.Token.Subject.Issuer))
}
