// Package tokens verifies callers' credentials, narrows what they allow, and
// makes the credential for the next hop.
//
// A [Verifier] turns an access token from a trusted issuer into a [Principal].
// A [Grant] is what that principal may pass on, and can only shrink. A
// [Keyring] mints a token for a Grant; an [Exchanger] asks an identity provider
// for one, and refuses it if it allows more than the Grant.
package tokens
