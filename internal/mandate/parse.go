package mandate

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// An object is a JSON object whose members have not been decoded.
type object = map[string]jsontext.Value

// A link is one SD-JWT of a chain, with its disclosures filled in.
type link struct {
	name string // for people
	text string // as it was sent, with its last "~"
	jwt
	claims claims
	// mandate is the one revealed element of delegate_payload, and terms is what every
	// mandate has of it. It is nil in a wallet's credential, which only names the user's key.
	mandate jsontext.Value
	terms   terms
	// id covers what was signed, and not the signature: anyone can turn an ECDSA
	// signature into another valid one, which would make a used mandate look new.
	id string
	// expires is when it or a link before it does. checkTimes sets it.
	expires time.Time
}

// common are the claims that may stand in a JWT, in its mandate, or in both.
type common struct {
	Subject   *string  `json:"sub"`
	Audience  *string  `json:"aud"`
	IssuedAt  *float64 `json:"iat"`
	NotBefore *float64 `json:"nbf"`
	Expiry    *float64 `json:"exp"`
	Holder    *struct {
		Key jsontext.Value `json:"jwk"`
	} `json:"cnf"`
}

type claims struct {
	terms
	Nonce    string           `json:"nonce"`
	LinkHash *string          `json:"sd_hash"`
	JWTHash  *string          `json:"issuer_jwt_hash"`
	Mandates []jsontext.Value `json:"delegate_payload"`
}

type terms struct {
	common
	Type        string           `json:"vct"`
	Constraints []jsontext.Value `json:"constraints"`
}

// A jwt has been taken apart, but not verified.
type jwt struct {
	compact string
	payload jsontext.Value
	header  struct {
		Algorithm string `json:"alg"`
		KeyID     string `json:"kid"`
		Type      string `json:"typ"`
	}
}

var base64url = base64.RawURLEncoding.Strict()

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64url.EncodeToString(sum[:])
}

func inAlphabet(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '_' || r == '.' || r == '~'
}

func outsideAlphabet(r rune) bool { return !inAlphabet(r) }

func lastLink(text string) string {
	if i := strings.LastIndex(text, "~~"); i >= 0 {
		return text[i+2:]
	}
	return text
}

// parse splits `JWT~disclosure~~JWT~disclosure~` into its links.
func parse(text string) ([]*link, error) {
	switch n := strings.Count(text, "~~") + 1; {
	case len(text) > MaxSize:
		return nil, fmt.Errorf("it is larger than %d KiB", MaxSize>>10)
	case strings.ContainsFunc(text, outsideAlphabet) || !strings.HasSuffix(text, "~"):
		return nil, errors.New(`it is not an SD-JWT, which has only base64url, "." and "~", and ends in "~"`)
	case n > maxLinks:
		return nil, fmt.Errorf("it has more than %d links", maxLinks)
	case strings.Count(text, "~")-(2*n-1) > maxDisclosures:
		return nil, fmt.Errorf("it has more than %d disclosures", maxDisclosures)
	}
	var links []*link
	for part := range strings.SplitSeq(strings.TrimSuffix(text, "~"), "~~") {
		l := &link{name: "link " + strconv.Itoa(len(links)+1), text: part + "~"}
		if err := l.read(strings.Split(part, "~"), len(links) == 0); err != nil {
			return nil, fmt.Errorf("%s: %w", l.name, err)
		}
		links = append(links, l)
	}
	return links, nil
}

func parseJWT(compact string) (jwt, error) {
	j, parts := jwt{compact: compact}, strings.Split(compact, ".")
	if len(parts) != 3 || strings.ContainsFunc(compact, outsideAlphabet) {
		return j, errors.New("its JWT is not a header, a payload and a signature")
	}
	header, err := base64url.DecodeString(parts[0])
	if err != nil || json.Unmarshal(header, &j.header) != nil {
		return j, errors.New("its JWT's header is not base64url of a JSON object")
	}
	j.payload, err = base64url.DecodeString(parts[1])
	if err != nil || j.payload.Kind() != '{' || !j.payload.IsValid() {
		return j, errors.New("its JWT's payload is not base64url of a JSON object")
	}
	return j, nil
}

// read takes a JWT and its disclosures.
func (l *link) read(pieces []string, first bool) (err error) {
	l.jwt, err = parseJWT(pieces[0])
	if err != nil {
		return err
	}
	var signed struct {
		Hash     *string          `json:"_sd_alg"`
		Mandates []jsontext.Value `json:"delegate_payload"`
	}
	if err := decode(l.payload, &signed); err != nil {
		return err
	}
	if signed.Hash != nil && *signed.Hash != "sha-256" {
		return errors.New("its _sd_alg is not sha-256")
	}
	d, err := readDisclosures(pieces[1:])
	if err != nil {
		return err
	}
	d.credential = first && signed.Mandates == nil
	payload, err := d.fillAll(l.payload)
	if err != nil {
		return err
	}
	if err := decode(payload, &l.claims); err != nil {
		return err
	}
	switch n := len(l.claims.Mandates); {
	case d.credential && strings.HasPrefix(l.claims.Type, "mandate."):
		// Taken for a credential, it would hand its holder everything, with no limits.
		return errors.New("its mandate must be in delegate_payload")
	case d.credential && n == 0:
		return nil
	case n != 1 || len(signed.Mandates) == 0:
		return errors.New("it must reveal exactly one mandate in delegate_payload")
	}
	// One JWT may sign a checkout and its payment, which are used up apart.
	l.mandate = l.claims.Mandates[0]
	l.id = hash(l.compact[:strings.LastIndexByte(l.compact, '.')] + "~" + strconv.Itoa(d.revealed))
	return decode(l.mandate, &l.terms)
}

// decode is json.Unmarshal with an error that quotes no value, since values come from disclosures.
func decode[T any](raw jsontext.Value, into *T, options ...json.Options) error {
	err := json.Unmarshal(raw, into, options...)
	wrong, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, json.ErrUnknownName):
		return errors.New("it has a member that hopguard does not know, which may be a limit")
	case ok && wrong.JSONPointer != "":
		return fmt.Errorf("its %.40q has the wrong type", wrong.JSONPointer.LastToken())
	}
	return errors.New("it is not JSON of the expected form")
}
