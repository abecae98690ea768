package policy

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// checkData finds two slips that make a rule silently never fire, so that
// `deny if total > data.limits.deny_over` allows any total: data that is not
// there, and a limit that is not a number. Rego puts every string above every
// number, so no total is over "10000".
func checkData(compiler *ast.Compiler, data ast.Value, rules []*ast.Rule) ast.Errors {
	t := &tracer{compiler: compiler, data: candidate{value: data, path: ast.DefaultRootRef}, results: map[*ast.Rule][]candidate{}}
	for _, rule := range rules {
		ast.WalkWiths(rule, func(with *ast.With) bool {
			if target, ok := with.Target.Value.(ast.Ref); ok {
				t.replaced = append(t.replaced, target)
			}
			return false
		})
	}
	for _, rule := range rules {
		// A function is traced from each call, with that call's arguments.
		if len(rule.Head.Args) == 0 {
			t.rule(rule, nil)
		}
	}
	return t.mistakes
}

func (s *scope) report(format string, args ...any) {
	mistake := &ast.Error{Location: s.at, Message: fmt.Sprintf(format, args...)}
	if !slices.ContainsFunc(s.mistakes, func(e *ast.Error) bool { return e.Location.Row == s.at.Row && e.Message == mistake.Message }) {
		s.mistakes = append(s.mistakes, mistake)
	}
}

// checkMissing is called when none of the parents has any of the keys. That is
// no mistake if the key depends on the call, as in data.access[input.agent.name].
func (s *scope) checkMissing(parents, keys []candidate) {
	if !fromData(parents) || !written(keys) {
		return
	}
	parent := parents[0]
	missing := parent.path.Append(ast.NewTerm(keys[0].value))
	object, _ := parent.value.(ast.Object)
	switch {
	case object == nil:
		s.report("there is no %v: %v is %.60v", missing, parent.path, parent.value.String())
	case len(parent.path) == 1:
		s.report("there is no %v, only %.200v: write it in a .json or .yaml file, which gives the data under the names of its subfolders", missing, ast.NewArray(object.Keys()...).String())
	default:
		s.report("there is no %v, only %.200v: if it is optional, read it with object.get and a default", missing, ast.NewArray(object.Keys()...).String())
	}
}

// dateOrTime matches the text that people mean to order as text.
var dateOrTime = regexp.MustCompile(`^(\d{4}-\d\d(-\d\d|$)|\d\d:\d\d)`)

// checkOrdering reports a limit that is no number, where the value that it is
// ordered against is one, or is whatever the caller sent.
func (s *scope) checkOrdering(limits, values []candidate) {
	number := slices.ContainsFunc(values, func(c candidate) bool { return c.is("number") })
	untyped := slices.ContainsFunc(values, func(c candidate) bool { return c.value == nil && c.items == nil && !c.is("string") })
	for _, limit := range limits {
		text, isText := limit.value.(ast.String)
		switch {
		case limit.value == nil || limit.is("number"):
		case limit.path == nil && isText && number:
			s.report("%v is ordered against a number, but is a string: write it with digits alone, and no quotes", text)
			return
		case limit.path == nil:
		case number:
			s.report("%v is ordered against a number, but is %.60v: write it with digits alone, and no quotes", limit.path, limit.value.String())
			return
		case untyped && !dateOrTime.MatchString(string(text)):
			s.report("%v is ordered against what may be a number, but is %.60v: write it with digits alone, and no quotes, or test the other side with is_string", limit.path, limit.value.String())
			return
		}
	}
}

// guards are the tests with which a rule makes sure of a value before it orders
// it: is_number(x), is_string(x) and x != CONSTANT.
type guards struct {
	// The compiler copies each use of a reference into a new variable. This has
	// the reference of each, so that two uses of one are known as the same.
	copies map[ast.Var]*ast.Term
	tests  []*ast.Expr
}

func findGuards(body ast.Body) guards {
	g := guards{copies: map[ast.Var]*ast.Term{}}
	seen := ast.NewVarSet()
	ast.WalkExprs(body, func(expr *ast.Expr) bool {
		switch {
		case !expr.IsCall() || expr.Negated:
		case expr.IsEquality():
			// Only a variable's first use binds it. Later ones compare.
			seen.Update(expr.Operand(1).Vars())
			if name, ok := expr.Operand(0).Value.(ast.Var); ok && !seen.Contains(name) {
				g.copies[name] = expr.Operand(1)
				seen.Add(name)
			}
		default:
			g.tests = append(g.tests, expr)
		}
		_, negated := expr.Terms.(*ast.Not)
		return negated
	})
	return g
}

// original undoes the compiler's copies in a term.
func (g guards) original(term *ast.Term) *ast.Term {
	switch v := term.Value.(type) {
	case ast.Var:
		if ref := g.copies[v]; ref != nil {
			return g.original(ref)
		}
	case ast.Ref:
		steps := make([]*ast.Term, len(v))
		for i, step := range v {
			steps[i] = g.original(step)
		}
		return ast.RefTerm(steps...)
	}
	return term
}

// narrow returns those of a term's candidates that pass the rule's tests of it.
func (g guards) narrow(term *ast.Term, all []candidate) []candidate {
	for _, test := range g.tests {
		if test.Operand(0) == nil || !g.original(test.Operand(0)).Equal(g.original(term)) {
			continue
		}
		switch test.Operator().String() {
		case ast.IsNumber.Name:
			all = onlyOfKind("number", all)
		case ast.IsString.Name:
			all = onlyOfKind("string", all)
		case ast.NotEqual.Name:
			all = slices.DeleteFunc(slices.Clone(all), func(c candidate) bool {
				return c.value != nil && c.value.Compare(test.Operand(1).Value) == 0
			})
		}
	}
	return all
}

// onlyOfKind keeps all the candidates if none could pass, since a rule that
// asks is_number of "10000" never fires either.
func onlyOfKind(kind string, all []candidate) []candidate {
	var passing []candidate
	for _, c := range all {
		if c.value == nil {
			passing = append(passing, candidate{kind: kind})
		} else if c.is(kind) {
			passing = append(passing, c)
		}
	}
	if passing == nil {
		return all
	}
	return passing
}
