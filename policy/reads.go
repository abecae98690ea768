package policy

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/ast"
)

// reads lists the parts of the input that some rules can depend on. Decisions
// are cached under those parts, so when in doubt a part is listed: one too many
// costs a cache hit, but one too few would give a caller another's decision.
type reads struct {
	paths     []string // of input fields, such as "agent.name"
	claims    []string // the names under subject.claims, unless allClaims
	allClaims bool
	clock     bool // they read the clock or random numbers, so nothing can be cached
}

func (r *reads) add(other reads) {
	r.paths = union(r.paths, other.paths)
	r.claims = union(r.claims, other.claims)
	r.allClaims = r.allClaims || other.allClaims
	r.clock = r.clock || other.clock
}

// under reports whether the field at path, or one inside it, is read.
func (r *reads) under(path string) bool {
	return slices.ContainsFunc(r.paths, func(p string) bool { return within(p, path) })
}

func within(path, parent string) bool {
	rest, ok := strings.CutPrefix(path, parent)
	return parent == "" || ok && (rest == "" || rest[0] == '.')
}

// addInput records input[steps...], up to the first step that is not a constant.
func (r *reads) addInput(steps ast.Ref) {
	var names []string
	for _, step := range steps {
		name, ok := step.Value.(ast.String)
		if !ok {
			break
		}
		names = append(names, string(name))
	}
	path := strings.Join(names, ".")
	for _, f := range fields {
		if !within(f.path, path) && !within(path, f.path) {
			continue
		}
		r.add(reads{paths: []string{f.path}})
		if f.path == claimsPath && len(names) > 2 {
			r.add(reads{claims: names[2:3]})
		} else if f.path == claimsPath {
			r.allClaims = true
		}
	}
}

// follow returns what some compiled rules read, and every rule that they can
// reach, themselves included.
func follow(c *ast.Compiler, start []*ast.Rule) (reads, map[*ast.Rule]bool) {
	var r reads
	reached := map[*ast.Rule]bool{}
	var walker *ast.GenericVisitor
	visit := func(rules []*ast.Rule) {
		for _, rule := range rules {
			if !reached[rule] {
				reached[rule] = true
				walker.Walk(rule)
			}
		}
	}
	walker = ast.NewGenericVisitor(func(node any) bool {
		switch node := node.(type) {
		case ast.Var:
			if node == ast.InputRootDocument.Value {
				r.addInput(nil)
			}
		case ast.Ref:
			switch {
			case node.HasPrefix(ast.InputRootRef):
				r.addInput(node[1:])
				for _, step := range node[1:] {
					walker.Walk(step)
				}
				return true
			case node.HasPrefix(ast.DefaultRootRef):
				visit(c.GetRulesDynamicWithOpts(node, ast.RulesOptions{IncludeHiddenModules: true}))
			default:
				r.clock = r.clock || varies(node.String())
			}
		}
		return false
	})
	visit(start)
	return r, reached
}

// varies reports whether a built-in can give two answers to one question.
func varies(name string) bool {
	b := ast.BuiltinMap[name]
	// Certificates are verified against the clock, though OPA does not say so.
	return b != nil && b.Nondeterministic || strings.HasPrefix(name, "crypto.x509.parse_and_verify")
}

type claimScanner struct {
	buf bytes.Buffer
	dec jsontext.Decoder
}

var claimScanners = sync.Pool{New: func() any { return new(claimScanner) }}

// pickClaims appends an object of the claims that are read. Leaving out the
// others keeps them from the audit log, and lets tokens share a decision.
func (r *reads) pickClaims(b []byte, all jsontext.Value) ([]byte, error) {
	switch {
	case len(all) == 0:
		return append(b, "{}"...), nil
	case all.Kind() != '{':
		return nil, errors.New("the claims are not a JSON object")
	case r.allClaims:
		return append(b, all...), nil
	}
	s := claimScanners.Get().(*claimScanner)
	defer claimScanners.Put(s)
	s.buf = *bytes.NewBuffer(all)
	s.dec.Reset(&s.buf, jsontext.AllowDuplicateNames(true))
	if _, err := s.dec.ReadToken(); err != nil {
		return nil, err
	}
	b = append(slices.Grow(b, 64), '{')
	for first := true; s.dec.PeekKind() != '}'; {
		name, err := s.dec.ReadValue()
		if err != nil {
			return nil, err
		}
		wanted := r.wantsClaim(name)
		if wanted {
			if !first {
				b = append(b, ',')
			}
			b, first = append(append(b, name...), ':'), false
		}
		value, err := s.dec.ReadValue()
		if err != nil {
			return nil, err
		}
		if wanted {
			b = append(b, value...)
		}
	}
	return append(b, '}'), nil
}

func (r *reads) wantsClaim(quoted []byte) bool {
	name := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(name, '\\') >= 0 {
		name, _ = jsontext.AppendUnquote(nil, quoted) // the decoder has checked it
	}
	for _, claim := range r.claims {
		if claim == string(name) {
			return true
		}
	}
	return false
}
