package policy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/loader"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/util"

	"github.com/hopguard/hopguard/policies"
)

var (
	rulePath = ast.MustParseRef("data.hopguard")

	operatorRules = []string{"allow", "deny", "hold", "confirm", "drop_scopes"}
	builtinRules  = []string{"delegation", "deny", "confirm", "unconfirmed"}

	// With these built-ins a policy could send a message elsewhere, or read
	// hopguard's environment and files. The schema functions can, by following $ref.
	banned = []string{"http.send", "net.lookup_ip_addr", "opa.runtime", "json.match_schema", "json.verify_schema"}
)

var capabilities = sync.OnceValue(func() *ast.Capabilities {
	c := ast.CapabilitiesForThisVersion()
	c.Builtins = slices.DeleteFunc(slices.Clone(c.Builtins), func(b *ast.Builtin) bool { return slices.Contains(banned, b.Name) })
	c.AllowNet = []string{} // nil would allow every host
	return c
})

// A program is a set of Rego modules with their data, compiled and checked.
type program struct {
	dir      string            // what the modules' names are relative to
	builtin  bool              // its data comes from hopguard.yaml, where fields are optional and types are checked
	renamed  map[string]string // see Options.Renamed
	timeout  time.Duration     // see Options.Timeout
	modules  map[string]*ast.Module
	compiler *ast.Compiler
	store    storage.Store
	txn      storage.Transaction // the data never changes, so all evaluations share one read transaction
	rules    []*Rule
	sum      [sha256.Size]byte
}

func builtinProgram(config []byte) (*program, error) {
	const name = "builtin.rego"
	module, err := ast.ParseModule(name, policies.Builtin)
	if err != nil {
		return nil, err
	}
	p := &program{builtin: true, modules: map[string]*ast.Module{name: module}, sum: sha256.Sum256(append([]byte(policies.Builtin), config...))}
	return p, p.compile(map[string]any{"config": util.MustUnmarshalJSON(config)}, builtinRules)
}

func (p *program) newCompiler() *ast.Compiler {
	schemas := ast.NewSchemaSet()
	schemas.Put(ast.SchemaRootRef, util.MustUnmarshalJSON([]byte(policies.Schema)))
	return ast.NewCompiler().WithCapabilities(capabilities()).WithSchemas(schemas).
		// Without this check, a data file could take the place of a rule such as deny.
		WithPathConflictsCheck(storage.NonEmpty(context.Background(), p.store, p.txn))
}

// compile checks the modules, and finds the rules with the given names.
func (p *program) compile(data map[string]any, names []string) error {
	p.store = inmem.NewFromObjectWithOpts(data, inmem.OptReturnASTValuesOnRead(true))
	txn, err := p.store.NewTransaction(context.Background())
	if err != nil {
		return err
	}
	p.txn = txn
	p.compiler = p.newCompiler()
	p.compiler.Compile(p.modules)
	if p.compiler.Failed() {
		return p.located(p.compiler.Errors)
	}

	var mistakes ast.Errors
	var entries, others, allow []*ast.Rule
	for _, file := range slices.Sorted(maps.Keys(p.compiler.Modules)) {
		for _, def := range p.compiler.Modules[file].Rules {
			name := ruleName(def)
			if !def.Module.Package.Path.Equal(rulePath) || !slices.Contains(names, name) {
				others = append(others, def)
				continue
			}
			entries = append(entries, def)
			switch mistake := misshapen(def); {
			case mistake != "":
				mistakes = append(mistakes, &ast.Error{Location: def.Location, Message: mistake})
			case name == "allow":
				allow = append(allow, def)
			default:
				p.addRule(def)
			}
		}
	}
	if len(allow) > 0 {
		p.addRule(allow...)
	}
	read, used := follow(p.compiler, entries)
	inUse := slices.DeleteFunc(slices.Concat(entries, others), func(def *ast.Rule) bool { return !used[def] })
	for _, def := range inUse {
		if read.under("operation") {
			mistakes = append(mistakes, p.oldNames(def)...)
		}
	}
	document, err := ast.InterfaceToValue(data)
	if err != nil {
		return err
	}
	if !p.builtin {
		mistakes = append(mistakes, checkData(p.compiler, document, inUse)...)
	}
	for _, def := range others {
		if mistake := misnamed(def, names); mistake != "" && !used[def] {
			mistakes = append(mistakes, &ast.Error{Location: def.Location, Message: mistake})
		}
	}
	if len(mistakes) > 0 {
		return p.located(mistakes)
	}
	return nil
}

func ruleName(def *ast.Rule) string { return def.Head.Ref()[0].String() }

// misshapen says what is wrong with the head of a rule that hopguard reads.
func misshapen(def *ast.Rule) string {
	name, head := ruleName(def), def.Head
	plain := len(head.Ref()) == 1 && len(head.Args) == 0
	if name == "allow" {
		if !plain || head.RuleKind() != ast.SingleValue || !couldBe[ast.Boolean](head.Value) {
			return "allow must be true or false: write `allow if ...`"
		}
	} else if !plain || head.RuleKind() != ast.MultiValue || !couldBe[ast.String](head.Key) {
		return fmt.Sprintf("%s must be a set of strings: write `%[1]s contains \"...\" if ...`", name)
	}
	return ""
}

func couldBe[T ast.Value](term *ast.Term) bool {
	switch term.Value.(type) {
	case T, ast.Var:
		return true
	}
	return false
}

// misnamed says which rule an unused one was probably meant to be. Such a slip
// would otherwise switch a protection off in silence.
func misnamed(def *ast.Rule, names []string) string {
	if isTest(def.Location.File) {
		return ""
	}
	name, slips := ruleName(def), 1
	if def.Head.RuleKind() == ast.MultiValue {
		slips = 2
	}
	for _, meant := range names {
		switch {
		case name == meant:
			return fmt.Sprintf("nothing reads %s in %s: hopguard reads `package hopguard`", name, def.Module.Package)
		case levenshtein.ComputeDistance(strings.ToLower(name), meant) <= slips:
			return fmt.Sprintf("nothing reads the rule %s: did you mean %s?", name, meant)
		}
	}
	return ""
}

// oldNames finds the 0.3 names of operations, on which a rule would never fire.
func (p *program) oldNames(def *ast.Rule) (mistakes ast.Errors) {
	ast.WalkTerms(def, func(t *ast.Term) bool {
		if old, ok := t.Value.(ast.String); ok && p.renamed[string(old)] != "" {
			message := fmt.Sprintf("input.operation is never %q: write %q, which covers 0.3 too", string(old), p.renamed[string(old)])
			mistakes = append(mistakes, &ast.Error{Location: cmp.Or(t.Location, def.Location), Message: message})
		}
		return false
	})
	return mistakes
}

func (p *program) file(loc *ast.Location) string { return filepath.Join(p.dir, loc.File) }

// located turns OPA's errors into lines of the form "file:line: message".
func (p *program) located(err error) error {
	var lines []error
	switch err := err.(type) { //nolint:errorlint // these are lists, which OPA never wraps
	case loader.Errors:
		for _, e := range err {
			lines = append(lines, p.located(e))
		}
	case ast.Errors:
		for _, e := range err {
			lines = append(lines, p.at(e.Location, describe(e)))
		}
	case *topdown.Error:
		return p.at(err.Location, err.Message)
	default:
		return err
	}
	return errors.Join(lines...)
}

func (p *program) at(loc *ast.Location, message string) error {
	if loc == nil {
		return errors.New(message)
	}
	return fmt.Errorf("%s:%d: %s", p.file(loc), loc.Row, message)
}

func describe(e *ast.Error) string {
	if name, ok := strings.CutPrefix(e.Message, "undefined function "); ok && slices.Contains(banned, name) {
		return name + " is not allowed: a policy cannot reach the network, files or the environment"
	}
	switch d := e.Details.(type) {
	case *ast.RefErrInvalidDetail:
		if len(d.OneOf) > 0 {
			return fmt.Sprintf("%s: there is no field %s, only %v", e.Message, d.Ref[d.Pos], d.OneOf)
		}
	case *ast.ArgErrDetail, *ast.UnificationErrDetail:
		return e.Message + ": " + strings.Join(strings.Fields(strings.Join(d.Lines(), ", ")), " ")
	}
	return e.Message
}

// discreet says where an evaluation failed. It leaves out OPA's own words,
// which quote the value, and so would put message text on record.
func (p *program) discreet(err error) error {
	if wrong, ok := errors.AsType[plainError](err); ok {
		return wrong
	}
	failure, ok := errors.AsType[*topdown.Error](err)
	switch {
	case !ok:
		return errors.New("the input cannot be evaluated")
	case topdown.IsCancel(err):
		return fmt.Errorf("the rules took more than %v, so %w", cmp.Or(p.timeout, timeout), ErrTimeout)
	}
	message := failure.Code
	if name, _, _ := strings.Cut(failure.Message, ":"); ast.BuiltinMap[name] != nil {
		message += " in " + name
	}
	return p.at(failure.Location, message)
}
