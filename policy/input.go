package policy

import (
	"bytes"
	"cmp"
	"encoding/binary"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/ast"
)

// Input is one call, as policies.Schema describes it.
type Input struct {
	Protocol  string   `json:"protocol"`
	Operation string   `json:"operation"`
	Effect    Effect   `json:"effect"`
	Agent     Agent    `json:"agent"`
	Tool      Tool     `json:"tool"`
	Subject   Subject  `json:"subject"`
	Caller    string   `json:"caller"`
	Chain     []string `json:"chain"` // with the caller, without the target
	Scopes    []string `json:"scopes"`
	Task      Task     `json:"task"`
	Taint     Taint    `json:"taint"`
	Payment   *Payment `json:"payment"` // nil unless the call is known to pay

	// Message is called only if a rule reads it. It may be nil.
	Message func() Message `json:"-"`
	// Time is what time.now_ns() gives. The zero Time means now.
	Time time.Time `json:"-"`
}

// Agent is the target of a call.
type Agent struct {
	Name        string   `json:"name"`
	SideEffects bool     `json:"side_effects"`
	Skills      []string `json:"skills"`
	Provider    string   `json:"provider"`
}

// Tool is the tool of an MCP server that a call is about.
type Tool struct {
	Name string `json:"name"`
	// Judged says that a tainted call has been judged on its targets, so that Taint.Unknown lists all that is new.
	Judged bool `json:"judged"`
	// Arguments is called only if a rule reads them. It may be nil, and may return nothing.
	Arguments func() jsontext.Value `json:"-"`
}

// Subject is the user at the root of the chain.
type Subject struct {
	ID     string         `json:"id"`
	Issuer string         `json:"issuer"`
	Claims jsontext.Value `json:"claims"` // an object, or empty
}

// Message is the content of a message's parts.
type Message struct {
	Text  string           `json:"text"`
	Data  []jsontext.Value `json:"data"`
	Files []File           `json:"files"`
}

// File describes a file part.
type File struct {
	Name      string `json:"name"`
	MediaType string `json:"media_type"`
	URL       string `json:"url"`
}

// Task is the task and context that a call names.
type Task struct {
	ID        string `json:"id"`
	ContextID string `json:"context_id"`
}

// Taint is the other agents' output that has reached the caller.
type Taint struct {
	Sources []string  `json:"sources"`
	Derived []Derived `json:"derived"`
	Unknown []Target  `json:"unknown"`
	// Joined has further sources, with spaces between them. A thousand are then split only if no decision is cached.
	Joined string `json:"-"`
}

// Target stands for a tool's argument that untrusted text could have chosen. Kind is "" for one that the operator has not described.
type Target struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
}

// Derived stands for a value in the message that came from Source.
type Derived struct {
	Kind   string `json:"kind"`
	Source string `json:"source"`
}

// Payment is what a call pays, as a mandate or a merchant says.
type Payment struct {
	Amount   int64  `json:"amount"` // in minor units
	Currency string `json:"currency"`
	Payee    string `json:"payee"`
}

// An Effect says what a call does to its target.
type Effect string

// The effects of a call. Any other value counts as Unknown.
const (
	Work    Effect = "work"    // a message or a tool call, which can wait for a person
	None    Effect = "none"    // gives the target no new work, as getting a task does
	Unknown Effect = "unknown" // may act, and cannot wait, as a method that an extension adds
)

// ParseInput reads an input written as JSON. A field that is left out is empty,
// but for the protocol and the operation. Those are of a tool call if the input
// names a tool, and otherwise of a message. An unknown field is an error.
func ParseInput(raw []byte) (*Input, error) {
	var doc struct {
		Input
		Message Message `json:"message"`
		Tool    struct {
			Name      string                    `json:"name"`
			Judged    bool                      `json:"judged"`
			Arguments map[string]jsontext.Value `json:"arguments"`
		} `json:"tool"`
	}
	if err := json.Unmarshal(trimBOM(raw), &doc, json.RejectUnknownMembers(true)); err != nil {
		return nil, inputError(err)
	}
	arguments, err := json.Marshal(doc.Tool.Arguments)
	if err != nil {
		return nil, inputError(err)
	}
	in := &doc.Input
	in.Message = func() Message { return doc.Message }
	in.Tool = Tool{Name: doc.Tool.Name, Judged: doc.Tool.Judged, Arguments: func() jsontext.Value { return arguments }}
	if in.Tool.Name != "" || in.Protocol == "mcp" {
		in.Protocol, in.Operation = cmp.Or(in.Protocol, "mcp"), cmp.Or(in.Operation, "tools/call")
	}
	in.Protocol, in.Operation = cmp.Or(in.Protocol, "a2a"), cmp.Or(in.Operation, "SendMessage")
	return in, nil
}

// inputError speaks of fields as Rego names them, and not of Go's types.
func inputError(err error) error {
	wrong, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return fmt.Errorf("not valid JSON: %s", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	field := "input" + strings.ReplaceAll(string(wrong.JSONPointer), "/", ".")
	switch {
	case field == "input.input":
		return errors.New(`write the input itself, with no "input" around it`)
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Errorf("there is no field %s", field)
	}
	kinds := map[reflect.Kind]string{reflect.Struct: "an object", reflect.Map: "an object", reflect.Slice: "a list", reflect.Bool: "true or false", reflect.String: "a string", reflect.Int64: "a whole number"}
	return fmt.Errorf("%s must be %s", field, kinds[wrong.GoType.Kind()])
}

const (
	claimsPath    = "subject.claims"
	argumentsPath = "tool.arguments"
)

// A call is an Input with its costly parts worked out, as far as they are read.
type call struct {
	*Input
	claims    []byte
	message   Message
	arguments []byte
}

// A field is one leaf of the input. Rego gets its term and the cache its key
// from the same entry, so that nothing can be read and yet left out of the key.
type field struct {
	path string
	key  func(b []byte, c *call) []byte
	term func(c *call) (*ast.Term, error)
}

var fields = []field{
	text("protocol", func(c *call) string { return c.Protocol }),
	text("operation", func(c *call) string { return c.Operation }),
	text("effect", func(c *call) string { return string(c.Effect) }),
	text("agent.name", func(c *call) string { return c.Agent.Name }),
	boolean("agent.side_effects", func(c *call) bool { return c.Agent.SideEffects }),
	list("agent.skills", func(c *call) []string { return c.Agent.Skills }),
	text("agent.provider", func(c *call) string { return c.Agent.Provider }),
	text("tool.name", func(c *call) string { return c.Tool.Name }),
	boolean("tool.judged", func(c *call) bool { return c.Tool.Judged }),
	{
		argumentsPath,
		func(b []byte, c *call) []byte { return appendKey(b, c.arguments) },
		func(c *call) (*ast.Term, error) {
			if len(c.arguments) == 0 {
				return ast.ObjectTerm(), nil
			}
			return jsonTerm(c.arguments)
		},
	},
	text("subject.id", func(c *call) string { return c.Subject.ID }),
	text("subject.issuer", func(c *call) string { return c.Subject.Issuer }),
	{
		claimsPath,
		func(b []byte, c *call) []byte { return appendKey(b, c.claims) },
		func(c *call) (*ast.Term, error) { return jsonTerm(c.claims) },
	},
	text("caller", func(c *call) string { return c.Caller }),
	list("chain", func(c *call) []string { return c.Chain }),
	list("scopes", func(c *call) []string { return c.Scopes }),
	text("message.text", func(c *call) string { return c.message.Text }),
	document("message.data", func(c *call) []jsontext.Value { return c.message.Data }),
	document("message.files", func(c *call) []File { return c.message.Files }),
	text("task.id", func(c *call) string { return c.Task.ID }),
	text("task.context_id", func(c *call) string { return c.Task.ContextID }),
	{
		"taint.sources",
		func(b []byte, c *call) []byte { return appendKey(appendKeys(b, c.Taint.Sources), c.Taint.Joined) },
		func(c *call) (*ast.Term, error) {
			return listTerm(slices.Concat(c.Taint.Sources, strings.Fields(c.Taint.Joined))), nil
		},
	},
	document("taint.derived", func(c *call) []Derived { return c.Taint.Derived }),
	document("taint.unknown", func(c *call) []Target { return c.Taint.Unknown }),
	payment("payment.amount", func(p *Payment) *ast.Term { return ast.NumberTerm(stdjson.Number(strconv.FormatInt(p.Amount, 10))) }),
	payment("payment.currency", func(p *Payment) *ast.Term { return ast.StringTerm(p.Currency) }),
	payment("payment.payee", func(p *Payment) *ast.Term { return ast.StringTerm(p.Payee) }),
}

// payment is left out of a call that pays nothing, so that no rule on an amount fires for it.
func payment(path string, get func(*Payment) *ast.Term) field {
	term := func(c *call) (*ast.Term, error) {
		if c.Payment == nil {
			return nil, nil
		}
		return get(c.Payment), nil
	}
	key := func(b []byte, c *call) []byte {
		if c.Payment == nil {
			return appendKey(b, "")
		}
		return appendKey(b, get(c.Payment).String())
	}
	return field{path, key, term}
}

func text(path string, get func(*call) string) field {
	return field{
		path,
		func(b []byte, c *call) []byte { return appendKey(b, get(c)) },
		func(c *call) (*ast.Term, error) { return ast.StringTerm(get(c)), nil },
	}
}

func boolean(path string, get func(*call) bool) field {
	return field{
		path,
		func(b []byte, c *call) []byte { return strconv.AppendBool(b, get(c)) },
		func(c *call) (*ast.Term, error) { return ast.BooleanTerm(get(c)), nil },
	}
}

func list(path string, get func(*call) []string) field {
	return field{
		path,
		func(b []byte, c *call) []byte { return appendKeys(b, get(c)) },
		func(c *call) (*ast.Term, error) { return listTerm(get(c)), nil },
	}
}

func appendKeys(b []byte, items []string) []byte {
	b = binary.AppendUvarint(b, uint64(len(items)))
	for _, s := range items {
		b = appendKey(b, s)
	}
	return b
}

func listTerm(items []string) *ast.Term {
	terms := make([]*ast.Term, len(items))
	for i, s := range items {
		terms[i] = ast.StringTerm(s)
	}
	return ast.ArrayTerm(terms...)
}

// document is a list of structured values, which is usually empty.
func document[T any](path string, get func(*call) []T) field {
	return field{
		path,
		func(b []byte, c *call) []byte {
			b = binary.AppendUvarint(b, uint64(len(get(c))))
			for _, v := range get(c) {
				b = fmt.Appendf(b, "%q", any(v))
			}
			return b
		},
		func(c *call) (*ast.Term, error) {
			if len(get(c)) == 0 {
				return ast.ArrayTerm(), nil
			}
			raw, err := json.Marshal(get(c))
			if err != nil {
				return nil, err
			}
			return jsonTerm(raw)
		},
	}
}

// appendKey puts the length first, or ["ab", "c"] and ["a", "bc"] would share a decision.
func appendKey[S string | []byte](b []byte, s S) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// maxDigits bounds a number. Comparing one takes quadratic time, and the
// timeout cannot interrupt it.
const maxDigits = 1000

func jsonTerm(raw []byte) (*ast.Term, error) {
	if len(raw) > maxDigits {
		for dec := jsontext.NewDecoder(bytes.NewBuffer(raw)); dec.InputOffset() == 0 || dec.StackDepth() > 0; {
			token, err := dec.ReadToken()
			if err != nil {
				return nil, err
			}
			if token.Kind() == '0' && len(token.String()) > maxDigits {
				return nil, plainError("a number in the input has more than 1000 digits")
			}
		}
	}
	v, err := ast.ValueFromReader(bytes.NewReader(raw))
	return ast.NewTerm(v), err
}

// inputTerm builds Rego's input from the given fields alone.
func inputTerm(fields []field, c *call) (*ast.Term, error) {
	root := ast.NewObject()
	for _, f := range fields {
		term, err := f.term(c)
		if err != nil {
			return nil, err
		}
		if term == nil {
			continue
		}
		parent, name := root, f.path
		if group, leaf, nested := strings.Cut(f.path, "."); nested {
			key := ast.InternedTerm(group)
			if root.Get(key) == nil {
				root.Insert(key, ast.ObjectTerm())
			}
			parent, name = root.Get(key).Value.(ast.Object), leaf
		}
		parent.Insert(ast.InternedTerm(name), term)
	}
	return ast.NewTerm(root), nil
}
