package taint

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/theory/jsonpath"

	"github.com/hopguard/hopguard/internal/call"
)

const (
	markVouched = "vouched" // on the keyed hash of a subject, a kind and a value
	vouchLife   = 24 * time.Hour
	maxVouched  = 2000 // for one result; the rest stay unknown
)

// Vouches is a tool's `vouches`: for each kind, where its result has values that are safe targets.
type Vouches map[string]*jsonpath.Path

// NewVouches compiles paths that the configuration has checked.
func NewVouches(paths map[string]string) Vouches {
	v := Vouches{}
	for kind, path := range paths {
		v[kind] = jsonpath.MustParse(path)
	}
	return v
}

func (k *Known) vouchedKey(subject call.Key, kind, plain string) call.Key {
	return k.name("vouched", subject.Raw(), kind, plain)
}

// Vouch returns the marks for the values that a tool's result vouches for to a subject.
func (k *Known) Vouch(subject call.Key, vouches Vouches, result []byte, now time.Time) (marks []call.Mark) {
	decoder := json.NewDecoder(bytes.NewReader(result))
	decoder.UseNumber() // as a float, a long id would become its neighbour
	var document any
	if decoder.Decode(&document) != nil {
		return nil
	}
	seen := map[call.Key]bool{}
	for _, kind := range slices.Sorted(maps.Keys(vouches)) {
		for _, value := range scalars(vouches[kind].Select(document)) {
			key := k.vouchedKey(subject, kind, Plain(kind, value))
			if !seen[key] && len(value) <= maxTarget {
				seen[key] = true
				marks = append(marks, call.Mark{Holder: key, Name: markVouched, Expires: now.Add(vouchLife)})
			}
			if len(marks) == maxVouched {
				return marks
			}
		}
	}
	return marks
}

// scalars returns the strings and numbers among nodes, and in lists among them.
func scalars(nodes []any) (values []string) {
	for _, node := range nodes {
		switch node := node.(type) {
		case string:
			values = append(values, node)
		case json.Number:
			values = append(values, node.String())
		case []any:
			values = append(values, scalars(node)...)
		}
	}
	return values
}
