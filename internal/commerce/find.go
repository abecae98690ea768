package commerce

import (
	"bytes"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/mandate"
)

// mandateKeys are the names under which AP2's sample agents look for a mandate. AP2 itself defines none.
var mandateKeys = map[string]mandate.Kind{
	"ap2.mandates.PaymentMandateSdJwt":  mandate.Payment,
	"ap2.mandates.CheckoutMandateSdJwt": mandate.Checkout,
	"checkout_mandate":                  mandate.Checkout,
}

// claimedKind reports whether an agent would take the value of that name for a mandate.
// It has no kind if it is one of AP2 0.1, which nobody has signed.
func claimedKind(name string) (kind mandate.Kind, claimed bool) {
	for key, kind := range mandateKeys {
		if strings.EqualFold(name, key) {
			return kind, true
		}
	}
	return "", strings.HasPrefix(strings.ToLower(name), "ap2.mandates.")
}

// A token is a string, a number or the start of any other JSON value.
type token struct {
	name   string // of the member whose value it is, or ""
	kind   jsontext.Kind
	text   string // of a string or a number
	isName bool
}

// tokens yields the names and values in a JSON text, as far as that is valid.
func tokens(value jsontext.Value) iter.Seq[token] {
	return func(yield func(token) bool) {
		decoder := jsontext.NewDecoder(bytes.NewReader(value), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		for name := ""; ; {
			parent, length := decoder.StackIndex(decoder.StackDepth())
			next, err := decoder.ReadToken()
			if err != nil {
				return
			}
			t := token{name: name, kind: next.Kind(), isName: parent == '{' && length%2 == 0}
			if t.kind == '"' || t.kind == '0' {
				t.text = next.String()
			}
			name = ""
			if t.isName {
				name = t.text
			}
			if !yield(t) {
				return
			}
		}
	}
}

// A found is a text that a target may take for a mandate.
type found struct {
	text string
	kind mandate.Kind // what its place says that it is; "" if that says nothing
}

// maxFound allows for a payment and a checkout, each both under its name and in a text.
const maxFound = 4

var errOnePurchase = errors.New("a request may have one payment mandate and one checkout mandate")

// find returns the mandates in a request, wherever they stand: an agent with a
// model reads one from prose or metadata as well as from a data part.
// argument names the one in which a tool takes its mandate, or is "".
func find(body call.Body, argument string) ([]found, error) {
	var all []found
	add := func(f found) {
		if !slices.Contains(all, f) && len(all) <= maxFound {
			all = append(all, f)
		}
	}
	for name, value := range argumentsOf(body) {
		if argument != "" && strings.EqualFold(name, argument) && !isBlank(value) {
			add(found{text: textOf(value)})
		}
	}
	// Data also has the texts that are JSON, whose escapes could hide a name.
	for _, value := range append([]jsontext.Value{body.JSON()}, body.Content().Data...) {
		for t := range tokens(value) {
			switch kind, claimed := claimedKind(t.name); {
			case claimed && (t.kind == 'n' || t.kind == '"' && t.text == ""):
			case claimed && (kind == "" || t.kind != '"'):
				return nil, errors.New("it is not an SD-JWT of AP2 0.2; the JSON mandates of 0.1 prove nothing")
			case claimed:
				add(found{t.text, kind})
			default:
				for signed := range mandate.Signed(t.text) {
					if mandate.Resembles(signed) {
						add(found{text: signed})
					}
				}
			}
		}
	}
	if len(all) > maxFound {
		return nil, errOnePurchase
	}
	return all, nil
}

// onlyMandates reports whether a message says nothing but its mandates. The user has
// signed those and nothing beside them, and an agent's model acts on all that it is sent.
func onlyMandates(content call.Content) bool {
	return content.OnlyData && !slices.ContainsFunc(content.Data, func(data jsontext.Value) bool {
		var members map[string]string
		if json.Unmarshal(data, &members) != nil {
			return true
		}
		for name := range members {
			if mandateKeys[name] == "" {
				return true
			}
		}
		return false
	})
}
