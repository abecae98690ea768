package policy

import (
	"slices"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/types"

	"github.com/hopguard/hopguard/policies"
)

// A candidate is one thing that a term may stand for when a call is decided, as
// far as that can be told at load. data.limits[input.agent.name] has one
// candidate for each entry of data.limits. The zero candidate can be anything.
type candidate struct {
	value ast.Value // nil if it depends on the call
	path  ast.Ref   // where value is in data; nil if it is written in a rule

	// With no value, these say what is known all the same.
	kind   string      // "number" or "string", as ast.ValueName spells them
	items  []candidate // of a list or set that a rule builds
	schema ast.Object  // of a field of the input
}

var anything = []candidate{{}}

var inputCandidate = sync.OnceValue(func() candidate {
	return candidate{schema: ast.MustParseTerm(policies.Schema).Value.(ast.Object)}
})

// is reports whether c is known to be of a kind, such as "number".
func (c candidate) is(kind string) bool {
	switch {
	case c.value != nil:
		return ast.ValueName(c.value) == kind
	case c.schema != nil:
		stated := c.schema.Get(ast.StringTerm("type"))
		return stated.Equal(ast.StringTerm(kind)) || kind == "number" && stated.Equal(ast.StringTerm("integer"))
	}
	return c.kind == kind
}

// resultOf is what a built-in function returns, going by its declared type.
func resultOf(builtin *ast.Builtin) candidate {
	switch result := builtin.Decl.Result(); {
	case types.Compare(result, types.N) == 0:
		return candidate{kind: "number"}
	case types.Compare(result, types.S) == 0:
		return candidate{kind: "string"}
	}
	return candidate{}
}

// children returns what c[key] may be. A nil key stands for any key.
func (c candidate) children(key *ast.Term) []candidate {
	switch {
	case c.items != nil:
		return c.items
	case c.schema != nil:
		return c.fields(key)
	case c.value == nil:
		return anything
	}
	var found []candidate
	add := func(k, v *ast.Term) {
		if key != nil && !key.Equal(k) {
			return
		}
		child := candidate{value: v.Value}
		if c.path != nil {
			child.path = c.path.Append(k)
		}
		found = append(found, child)
	}
	switch collection := c.value.(type) {
	case ast.Object:
		collection.Foreach(add)
	case ast.Set:
		collection.Foreach(func(member *ast.Term) { add(member, member) })
	case *ast.Array:
		for i := range collection.Len() {
			add(ast.InternedTerm(i), collection.Elem(i))
		}
	}
	return found
}

// fields is children for a part of the input, of which only the schema is known.
func (c candidate) fields(key *ast.Term) []candidate {
	child := c.schema.Get(ast.StringTerm("items"))
	if properties := c.schema.Get(ast.StringTerm("properties")); properties != nil && key != nil {
		child = properties.Get(key)
	}
	if child == nil {
		return anything
	}
	schema, _ := child.Value.(ast.Object)
	return []candidate{{schema: schema}}
}

// lookUp returns what parent[key] may be, for all the parents and keys.
func lookUp(parents, keys []candidate) []candidate {
	var found []candidate
	for _, parent := range parents {
		if !written(keys) {
			found = append(found, parent.children(nil)...)
			continue
		}
		for _, key := range keys {
			found = append(found, parent.children(ast.NewTerm(key.value))...)
		}
	}
	return found
}

// written reports whether all the candidates are constants that rules spell out.
func written(all []candidate) bool {
	return len(all) > 0 && !slices.ContainsFunc(all, func(c candidate) bool { return c.value == nil || c.path != nil })
}

// fromData reports whether all the candidates come from data files.
func fromData(all []candidate) bool {
	return len(all) > 0 && !slices.ContainsFunc(all, func(c candidate) bool { return c.path == nil })
}

// collectionOf is a list or a set with the given items.
func collectionOf(items []candidate) []candidate {
	return []candidate{{items: append([]candidate{}, items...)}} // never nil, even if empty
}
