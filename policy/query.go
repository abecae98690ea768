package policy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/topdown"
)

const (
	// timeout is long enough for a pattern over the largest message.
	timeout = 2 * time.Second
	// cacheSize leaves room for 100,000 users of a policy that tells them apart.
	cacheSize = 250_000

	notAllowed = "the policy's allow rule does not allow this call"
)

// ErrTimeout means that the rules took too long.
var ErrTimeout = errors.New("their evaluation was cut short")

// A query evaluates some rules of a program together, and remembers the answers.
type query struct {
	program  *program
	compiler *ast.Compiler // of these rules and what they reach, and no other
	body     ast.Body
	names    []string

	reads                                     reads
	fields                                    []field
	readsClaims, readsMessage, readsArguments bool
	cache                                     *otter.Cache[[sha256.Size]byte, *Decision]
}

// newQueries groups rules by how often their input repeats. So one rule on the message text does
// not cost the rest their cache, and a rule on users is not run again for each of a thousand tools.
func newQueries(rules []*Rule) (queries []*query, err error) {
	var builtin, repeating, byTool, fresh []*Rule
	for _, r := range rules {
		switch {
		case r.builtin():
			builtin = append(builtin, r)
		case r.reads.clock || r.Reads("message") || r.Reads("task") || r.Reads(argumentsPath):
			fresh = append(fresh, r)
		case r.Reads("tool"):
			byTool = append(byTool, r)
		default:
			repeating = append(repeating, r)
		}
	}
	for _, group := range [][]*Rule{builtin, repeating, byTool, fresh} {
		if len(group) == 0 {
			continue
		}
		q, err := newQuery(group)
		if err != nil {
			return nil, err
		}
		queries = append(queries, q)
	}
	return queries, nil
}

func newQuery(rules []*Rule) (*query, error) {
	q := &query{program: rules[0].program}
	var start []*ast.Rule
	for _, r := range rules {
		start = append(start, r.definitions...)
		q.names = union(q.names, []string{r.Name})
	}
	var reached map[*ast.Rule]bool
	q.reads, reached = follow(q.program.compiler, start)
	q.readsClaims, q.readsMessage, q.readsArguments = q.reads.under(claimsPath), q.reads.under("message"), q.reads.under(argumentsPath)
	q.fields = slices.DeleteFunc(slices.Clone(fields), func(f field) bool { return !q.reads.under(f.path) })

	modules := map[string]*ast.Module{}
	for name, m := range q.program.compiler.Modules {
		pruned := *m
		pruned.Rules = slices.DeleteFunc(slices.Clone(m.Rules), func(r *ast.Rule) bool { return !reached[r] })
		pruned.Annotations, pruned.Comments = nil, nil
		modules[name] = &pruned
	}
	q.compiler = ast.NewCompiler().WithCapabilities(capabilities())
	q.compiler.Compile(modules)
	if q.compiler.Failed() {
		return nil, q.program.located(q.compiler.Errors)
	}
	for _, name := range q.names {
		result, value := ast.VarTerm(name), ast.NewTerm(rulePath.Append(ast.StringTerm(name)))
		if name == "allow" {
			// An undefined allow must not make the whole query undefined.
			v := ast.VarTerm("value")
			value = ast.SetComprehensionTerm(v, ast.NewBody(ast.Equality.Expr(v, value)))
		}
		q.body.Append(ast.Equality.Expr(result, value))
	}
	q.cache = otter.Must(&otter.Options[[sha256.Size]byte, *Decision]{
		MaximumSize: cacheSize,
		Executor:    func(upkeep func()) { upkeep() }, // cheaper than waking a goroutine
	})
	return q, nil
}

type scratch struct {
	call
	key []byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (q *query) decide(ctx context.Context, in *Input) (*Decision, error) {
	s := scratches.Get().(*scratch)
	defer func() {
		s.Input, s.message, s.arguments = nil, Message{}, nil
		scratches.Put(s)
	}()
	s.Input = in
	if q.readsClaims {
		claims, err := q.reads.pickClaims(s.claims[:0], in.Subject.Claims)
		if err != nil {
			return nil, err
		}
		s.claims = claims
	}
	if q.readsMessage && in.Message != nil {
		s.message = withPlainMediaTypes(in.Message())
	}
	if q.readsArguments && in.Tool.Arguments != nil {
		s.arguments = in.Tool.Arguments()
	}
	// A decision on a message or on arguments is not cached. They hardly ever repeat, and
	// would push the decisions that do out of the cache.
	if m := &s.message; q.reads.clock || len(m.Text)+len(m.Data)+len(m.Files)+len(s.arguments) > 0 {
		return q.evaluate(ctx, &s.call)
	}
	s.key = s.key[:0]
	for _, f := range q.fields {
		s.key = f.key(s.key, &s.call)
	}
	key := sha256.Sum256(s.key)
	if d, ok := q.cache.GetIfPresent(key); ok {
		return d, nil
	}
	d, err := q.evaluate(ctx, &s.call)
	if err == nil {
		q.cache.Set(key, d)
	}
	return d, err
}

// withPlainMediaTypes gives each media type one spelling. Otherwise a caller
// could get past a rule on "text/html" by writing "TEXT/HTML; x=1".
func withPlainMediaTypes(m Message) Message {
	m.Files = slices.Clone(m.Files)
	for i, file := range m.Files {
		name, _, _ := strings.Cut(file.MediaType, ";")
		m.Files[i].MediaType = strings.ToLower(strings.TrimSpace(name))
	}
	return m
}

func (q *query) evaluate(ctx context.Context, c *call) (*Decision, error) {
	input, err := inputTerm(q.fields, c)
	if err != nil {
		return nil, err
	}
	cancel := topdown.NewCancel()
	defer time.AfterFunc(cmp.Or(q.program.timeout, timeout), cancel.Cancel).Stop()
	results, err := topdown.NewQuery(q.body).
		WithCompiler(q.compiler).WithStore(q.program.store).WithTransaction(q.program.txn).
		WithInput(input).WithTime(c.Time).WithCancel(cancel).WithMetrics(metrics.NoOp()).
		// By default a built-in that fails is only undefined, so a caller could
		// switch a deny rule off with a value that makes it fail.
		WithStrictBuiltinErrors(true).
		Run(ctx)
	if err != nil {
		return nil, err
	}
	if len(results) != 1 {
		return nil, plainError("the rules gave no single result")
	}
	return q.decision(results[0])
}

// A plainError is a failure whose text quotes nothing from the input.
type plainError string

func (e plainError) Error() string { return string(e) }

func (q *query) decision(result topdown.QueryResult) (*Decision, error) {
	all := unrestricted
	for _, name := range q.names {
		set, ok := result[ast.Var(name)].Value.(ast.Set)
		if !ok {
			return nil, plainError(name + " is not a set")
		}
		if name == "allow" {
			if !set.Contains(ast.InternedTerm(true)) {
				all = all.and(&Decision{Deny: []string{notAllowed}})
			}
			continue
		}
		if set.Len() == 0 {
			continue
		}
		var values []string
		for _, term := range set.Slice() {
			s, ok := term.Value.(ast.String)
			if !ok {
				return nil, plainError(name + " contains something that is not a string")
			}
			values = append(values, string(s))
		}
		slices.Sort(values)
		d := &Decision{}
		switch name {
		case "delegation":
			d.Delegation = values
		case "deny":
			d.Deny = values
		case "hold":
			d.Hold = values
		case "confirm":
			d.Confirm = values
		case "unconfirmed":
			d.Unconfirmed = values
		case "drop_scopes":
			d.DropScopes = values
		}
		all = all.and(d)
	}
	return all, nil
}
