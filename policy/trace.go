package policy

import (
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// A tracer follows values from the data files through variables, rules and
// functions to where they are used, without any input. It works on compiled
// rules, in which each expression is one step and comes after the steps that
// bind its variables. datacheck.go has the mistakes that it looks for.
type tracer struct {
	compiler *ast.Compiler
	data     candidate
	replaced []ast.Ref                 // by `with`, so that the data files do not say what they hold
	results  map[*ast.Rule][]candidate // of the rules that are not functions
	mistakes ast.Errors
}

// A scope is the variables of one rule, or of a block inside it.
type scope struct {
	*tracer
	vars   map[ast.Var][]candidate
	guards guards
	at     *ast.Location // of the expression that is being traced
}

// rule returns what a rule's value may be, or a function's for the arguments.
func (t *tracer) rule(rule *ast.Rule, args [][]candidate) []candidate {
	if known, ok := t.results[rule]; ok {
		return known
	}
	var result []candidate
	for branch := rule; branch != nil; branch = branch.Else {
		s := &scope{tracer: t, vars: map[ast.Var][]candidate{}, guards: findGuards(branch.Body), at: branch.Location}
		for i, parameter := range branch.Head.Args {
			s.bind(parameter, args[i])
		}
		s.body(branch.Body)
		if branch.Head.RuleKind() == ast.MultiValue {
			result = append(result, collectionOf(s.term(branch.Head.Key))...)
		} else {
			result = append(result, s.term(branch.Head.Value)...)
		}
	}
	// A head such as limit[name] puts the value inside an object.
	for range len(rule.Head.Ref()) - len(rule.Head.Ref().GroundPrefix()) {
		result = collectionOf(result)
	}
	if len(args) == 0 {
		t.results[rule] = result
	}
	return result
}

// block traces a nested body, whose variables are its own, and returns its scope.
func (s *scope) block(body ast.Body) *scope {
	inner := &scope{s.tracer, maps.Clone(s.vars), s.guards, s.at}
	inner.body(body)
	return inner
}

func (s *scope) body(body ast.Body) {
	for _, expr := range body {
		if expr.Location != nil {
			s.at = expr.Location
		}
		for _, with := range expr.With {
			s.term(with.Value)
		}
		switch terms := expr.Terms.(type) {
		case *ast.Term:
			s.term(terms)
		case []*ast.Term:
			s.call(expr.Operator(), expr.Operands())
		case *ast.Every:
			s.bind(terms.Value, lookUp(s.term(terms.Domain), anything))
			s.block(terms.Body)
		case *ast.Not:
			s.block(terms.Body)
		case *ast.LogicalAnd:
			s.block(terms.Lhs)
			s.block(terms.Rhs)
		case *ast.LogicalOr:
			s.block(terms.Lhs)
			s.block(terms.Rhs)
		}
	}
}

// unbound reports whether a term is a variable that no earlier step has bound.
func (s *scope) unbound(term *ast.Term) bool {
	name, isVar := term.Value.(ast.Var)
	_, bound := s.vars[name]
	return isVar && !bound
}

func (s *scope) bind(term *ast.Term, to []candidate) {
	if s.unbound(term) {
		s.vars[term.Value.(ast.Var)] = to
	} else {
		s.term(term)
	}
}

// call traces one step. An operand past the function's last takes its result.
func (s *scope) call(operator ast.Ref, operands []*ast.Term) {
	if operator.Equal(ast.Equality.Ref()) {
		if s.unbound(operands[0]) {
			s.bind(operands[0], s.term(operands[1]))
		} else {
			s.bind(operands[1], s.term(operands[0]))
		}
		return
	}
	arity := s.compiler.GetArity(operator)
	if arity < 0 || arity > len(operands) {
		arity = len(operands)
	}
	var args [][]candidate
	for _, operand := range operands[:arity] {
		args = append(args, s.term(operand))
	}
	var result []candidate
	if builtin := ast.BuiltinMap[operator.String()]; builtin != nil {
		result = s.builtin(builtin, operands, args)
	}
	for _, function := range s.compiler.GetRulesExact(operator) {
		result = append(result, s.rule(function, args)...)
	}
	if arity < len(operands) {
		s.bind(operands[arity], result)
	}
}

// builtin checks an ordering, and follows data through the functions that
// return a part of their arguments.
func (s *scope) builtin(builtin *ast.Builtin, operands []*ast.Term, args [][]candidate) []candidate {
	switch builtin {
	case ast.GreaterThan, ast.GreaterThanEq, ast.LessThan, ast.LessThanEq:
		left, right := s.guards.narrow(operands[0], args[0]), s.guards.narrow(operands[1], args[1])
		s.checkOrdering(left, right)
		s.checkOrdering(right, left)
	case ast.Max, ast.Min:
		return lookUp(args[0], anything)
	case ast.Sort, ast.ArraySlice, ast.ArrayReverse:
		return collectionOf(lookUp(args[0], anything))
	case ast.Or, ast.ArrayConcat:
		return collectionOf(lookUp(slices.Concat(args[0], args[1]), anything))
	case ast.ObjectGet:
		return slices.Concat(objectGet(args[0], args[1]), args[2])
	}
	return []candidate{resultOf(builtin)}
}

// objectGet is lookUp, except that a key may be a list of keys to follow in turn.
func objectGet(objects, keys []candidate) []candidate {
	if len(keys) != 1 || keys[0].items == nil && !keys[0].is("array") {
		return lookUp(objects, keys)
	}
	for _, key := range keys[0].children(nil) {
		objects = lookUp(objects, []candidate{key})
	}
	return objects
}

// term returns what a term may stand for.
func (s *scope) term(term *ast.Term) []candidate {
	if ast.IsConstant(term.Value) {
		return []candidate{{value: term.Value}}
	}
	var items []candidate
	addItem := func(item *ast.Term) { items = append(items, s.term(item)...) }
	switch v := term.Value.(type) {
	case ast.Var:
		if s.unbound(term) { // it is bound by being a key, or a part of a pattern
			s.vars[v] = anything
		}
		return s.vars[v]
	case ast.Ref:
		return s.ref(v)
	case *ast.Array:
		v.Foreach(addItem)
	case ast.Set:
		v.Foreach(addItem)
	case *ast.ArrayComprehension:
		items = s.block(v.Body).term(v.Term)
	case *ast.SetComprehension:
		items = s.block(v.Body).term(v.Term)
	case *ast.ObjectComprehension:
		items = s.block(v.Body).term(v.Value)
	case ast.Object:
		// Its values are checked, but not followed further.
		v.Foreach(func(_, value *ast.Term) { s.term(value) })
		return anything
	default:
		return anything
	}
	return collectionOf(items)
}

func (s *scope) ref(ref ast.Ref) []candidate {
	found, steps := s.root(ref)
	for _, step := range steps {
		parents, keys := found, s.term(step)
		found = lookUp(parents, keys)
		if len(found) == 0 {
			s.checkMissing(parents, keys)
		}
	}
	return found
}

// root returns what the start of a reference may be, and the steps that follow.
func (s *scope) root(ref ast.Ref) (start []candidate, steps ast.Ref) {
	switch {
	case ref.HasPrefix(ast.InputRootRef):
		return []candidate{inputCandidate()}, ref[1:]
	case !ref.HasPrefix(ast.DefaultRootRef):
		return s.term(ref[0]), ref[1:]
	case slices.ContainsFunc(s.replaced, ref.HasPrefix):
		return anything, ref[1:]
	}
	rules := s.compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{IncludeHiddenModules: true})
	if len(rules) == 0 {
		return []candidate{s.data}, ref[1:]
	}
	name := rules[0].Ref().GroundPrefix()
	for _, rule := range rules {
		if !ref.HasPrefix(name) || !rule.Ref().GroundPrefix().Equal(name) || len(rule.Head.Args) > 0 {
			return anything, ref[1:] // a whole package, or rules of several names
		}
		start = append(start, s.rule(rule, nil)...)
	}
	return start, ref[len(name):]
}
