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

// examine goes on after a failed check as far as it can, for a full report.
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
		err = c.believe(signature, covered)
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

// believe replaces the card by the part of it that is signed. Anyone who can
// touch the card on its way can change the rest.
func (c *Card) believe(signature *Signature, covered object) error {
	signed, err := readCard(covered)
	if err != nil {
		return fmt.Errorf("in what the signature covers (the %s form), %w", signature.Form, err)
	}
	*c = *signed
	c.Signature = signature
	return nil
}

func (c *Card) readSecurity(stated object) (err error) {
	if c.Security, err = readSecurity(stated, Unchecked); err != nil || c.Signature == nil || c.Signature.Form == formServed {
		return err
	}
	// A requirement that is signed has scopes, so its scheme is taken for a token
	// where the signature leaves the definition out.
	signed, err := readSecurity(c.doc, Bearer)
	if !reflect.DeepEqual(signed, c.Security) {
		c.Unsigned = c.Security
	}
	c.Security = signed
	return err
}
