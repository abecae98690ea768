package cardverify

import (
	"context"
	"fmt"
	"reflect"
)

// Verify checks a card's shape, signature, origin and schemes. It dials only
// for the keys at a signature's jku.
func (s *Source) Verify(ctx context.Context, raw []byte) (*Card, error) {
	return verified(s.examine(raw, s.keysAtJKU(ctx)))
}

// Reverify is Verify for a card that was stored with the [Signature.Key] it had,
// if any. It dials nothing, and Options.Keys prevails over key.
func (s *Source) Reverify(raw, key []byte) (*Card, error) {
	return verified(s.examine(raw, func(string) (keySet, error) { return parseKeys(key) }))
}

func verified(c *Card, failures []error) (*Card, error) {
	if len(failures) > 0 {
		return nil, failures[0]
	}
	return c, nil
}

// examine makes the checks. It goes on after a failure as far as it can, so that Report can list them all.
func (s *Source) examine(raw []byte, keysAt keyFinder) (*Card, []error) {
	if err := s.fits(raw); err != nil {
		return nil, []error{&Error{CheckShape, err}}
	}
	served, err := decode(raw)
	if err != nil {
		return nil, []error{&Error{CheckShape, err}}
	}
	respelled, err := cardShape.respell(served)
	if err != nil {
		return nil, []error{&Error{CheckShape, err}}
	}
	stated := without(as[object](respelled), "signatures")
	c, err := readCard(stated)
	if err != nil {
		return nil, []error{&Error{CheckShape, err}}
	}

	var failures []error
	signature, covered, err := s.checkSignatures(as[object](respelled)["signatures"], forms(served, stated), keysAt)
	if err == nil && signature != nil {
		err = c.keepSigned(signature, covered)
	}
	if err != nil {
		failures = append(failures, &Error{CheckSignature, err})
	}
	if s.url != nil {
		if err := s.locate(c.Interfaces); err != nil {
			failures = append(failures, err)
		}
	}
	if err := c.readSecurity(stated); err != nil {
		failures = append(failures, &Error{CheckSchemes, err})
	}
	return c, failures
}

// keepSigned replaces the card by the part of it that is signed, because anyone
// between the signer and hopguard could have changed the rest.
func (c *Card) keepSigned(signature *Signature, covered object) error {
	signed, err := readCard(covered)
	if err != nil {
		return fmt.Errorf("in what the signature covers (the %s form), %w", signature.Form, err)
	}
	*c = *signed
	c.Signature = signature
	return nil
}

func (c *Card) readSecurity(stated object) (err error) {
	c.Security, err = readSecurity(stated, Unchecked)
	if err != nil || c.Signature == nil || c.Signature.Form == formServed {
		return err
	}
	// The SDKs sign a requirement only if it has scopes, and only tokens have those. So
	// where the signature leaves out a scheme's definition, it is taken for a bearer token.
	signed, err := readSecurity(c.doc, Bearer)
	if !reflect.DeepEqual(signed, c.Security) {
		c.Unsigned = c.Security
	}
	c.Security = signed
	return err
}
