package mandate

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A disclosure is a member of an object, or with no name an element of an array.
type disclosure struct {
	name  *string
	value jsontext.Value
}

// disclosures fills one link's disclosures into its payload, in place of their digests.
type disclosures struct {
	unused map[string]disclosure // by digest
	seen   map[string]bool       // the digests met so far
	// credential says that the link is a wallet's credential, which sets no limits and may withhold anything.
	credential bool
	revealed   int // the place of the revealed mandate in delegate_payload
}

func readDisclosures(texts []string) (*disclosures, error) {
	d := &disclosures{unused: map[string]disclosure{}, seen: map[string]bool{}}
	for _, text := range texts {
		var parts []jsontext.Value
		raw, err := base64url.DecodeString(text)
		if err != nil || json.Unmarshal(raw, &parts) != nil || len(parts) < 2 || len(parts) > 3 {
			return nil, errors.New("a disclosure is not base64url of [salt, value] or [salt, name, value]")
		}
		one := disclosure{value: parts[len(parts)-1]}
		if len(parts) == 3 {
			one.name = new(string)
			if parts[1].Kind() != '"' || json.Unmarshal(parts[1], one.name) != nil || *one.name == "_sd" || *one.name == "..." {
				return nil, errors.New("a disclosure has a name that no claim may have")
			}
		}
		d.unused[hash(text)] = one
	}
	if len(d.unused) != len(texts) {
		return nil, errors.New("a disclosure is repeated")
	}
	return d, nil
}

func (d *disclosures) fillAll(payload jsontext.Value) (jsontext.Value, error) {
	filled, err := d.fill(payload, "", 0)
	if err == nil && len(d.unused) > 0 {
		return nil, errors.New("it has a disclosure that was not signed")
	}
	return filled, err
}

// fill returns v with its digests replaced. name is that of the member whose value v is.
func (d *disclosures) fill(v jsontext.Value, name string, depth int) (jsontext.Value, error) {
	switch kind := v.Kind(); {
	case depth > maxDepth:
		return nil, fmt.Errorf("it is nested more than %d deep", maxDepth)
	case kind == '{':
		return d.fillObject(v, depth)
	case kind == '[':
		return d.fillArray(v, name, depth)
	}
	return v, nil
}

// Leaving out a payee or an item only narrows what is allowed. Leaving out anything else could drop a limit.
var errWithheld = errors.New("it withholds a claim or a constraint")

func (d *disclosures) fillObject(v jsontext.Value, depth int) (jsontext.Value, error) {
	var members object
	var digests []string
	if err := decode(v, &members); err != nil {
		return nil, err
	}
	if list := members["_sd"]; list != nil && json.Unmarshal(list, &digests) != nil {
		return nil, errors.New("its _sd is not a list of digests")
	}
	delete(members, "_sd")
	for _, digest := range digests {
		switch one, found, err := d.take(digest); {
		case err != nil:
			return nil, err
		case !found && !d.credential:
			return nil, errWithheld
		case !found:
		case one.name == nil || members[*one.name] != nil:
			return nil, errors.New("a disclosure has no name, or that of another claim")
		default:
			members[*one.name] = one.value
		}
	}
	folded := make(map[string]bool, len(members))
	for name, value := range members {
		filled, err := d.fill(value, name, depth+1)
		if err != nil {
			return nil, err
		}
		members[name], folded[strings.ToLower(strings.ToUpper(name))] = filled, true
	}
	// Go's encoding/json would read "Amount" in place of the "amount" that was checked.
	if len(folded) != len(members) {
		return nil, errors.New("two of its names differ only in case")
	}
	return json.Marshal(members)
}

func (d *disclosures) fillArray(v jsontext.Value, name string, depth int) (jsontext.Value, error) {
	var elements, kept []jsontext.Value
	if err := decode(v, &elements); err != nil {
		return nil, err
	}
	mandates := name == "delegate_payload" && depth == 1
	for i, element := range elements {
		if digest, ok := digestIn(element, mandates); ok {
			switch one, found, err := d.take(digest); {
			case err != nil:
				return nil, err
			case !found && (mandates || d.credential || name == "allowed" || name == "acceptable_items"):
				continue
			case !found:
				return nil, errWithheld
			case one.name != nil:
				return nil, errors.New("a disclosure in a list has a name")
			default:
				element = one.value
			}
		}
		filled, err := d.fill(element, "", depth+1)
		if err != nil {
			return nil, err
		}
		kept = append(kept, filled)
		if mandates {
			d.revealed = i
		}
	}
	return json.Marshal(kept)
}

// digestIn reads {"...": digest}. In delegate_payload, Android's wallet writes the bare digest.
func digestIn(element jsontext.Value, bare bool) (digest string, ok bool) {
	var members object
	if element.Kind() == '{' && json.Unmarshal(element, &members) == nil && members["..."] != nil {
		element = members["..."]
	} else if !bare {
		return "", false
	}
	return digest, element.Kind() == '"' && json.Unmarshal(element, &digest) == nil
}

// take returns the disclosure of a digest. A digest that could stand twice would
// let a few small disclosures unfold into gigabytes.
func (d *disclosures) take(digest string) (one disclosure, found bool, err error) {
	if d.seen[digest] {
		return one, false, errors.New("a digest is repeated")
	}
	d.seen[digest] = true
	one, found = d.unused[digest]
	delete(d.unused, digest)
	return one, found, nil
}
