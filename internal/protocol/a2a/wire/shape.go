package wire

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A role says what a node means. The shapes give each node that they describe its role.
type role = jsontree.Tag

const (
	roleUnknown   role = iota // no shape describes it, and it passes through
	roleKnown                 // a shape describes it, but hopguard does nothing with it
	roleNull                  // a known field that is null, which is the same as absent
	roleDecisive              // a kind or a state: hopguard acts on it, so cleaning must not change it
	roleText                  // of a text part
	roleBytes                 // of a file part, in base64
	roleMetadata              // a metadata object
	roleOwn                   // a member of metadata that hopguard wrote
	roleAsWritten             // see keepAsWritten
	rolePush                  // a push configuration, or an object inside one

	// The objects of A2A that dialects spell differently.
	roleParams
	roleConfiguration
	roleMessage
	roleArtifact
	rolePart
	roleStatus
	roleTaskObject
	roleStatusUpdate
	roleArtifactUpdate
	roleResult // of an extension's method

	// The roles from here on are strings that name something: see isName.
	roleTask
	roleContext
	roleReference // another task
	roleResource  // tasks/TASK, or tasks/TASK/pushNotificationConfigs/CONFIG
	roleTenant
	roleConfig
	roleURL
	roleToken
	roleScheme
	roleCredentials
)

// isName reports whether n names a task, a context, a tenant or a part of a webhook.
func isName(n *node) bool { return n != nil && n.Tag >= roleTask }

// A field is one member of an A2A object.
type field struct {
	spellings []string      // that of A2A 1.0 first, and then those that some parser also takes
	kind      jsontext.Kind // 't' for either boolean, 0 for any
	list      bool          // an array, whose elements the rest describes
	role      role
	shape     shape
}

// A shape lists the members of an object that hopguard knows: 64 at most.
type shape []field

// newField describes a member. Each name is also accepted in snake case, as
// ProtoJSON parsers do.
func newField(kind jsontext.Kind, r role, s shape, names ...string) field {
	f := field{kind: kind, role: r, shape: s}
	for _, name := range names {
		var snake strings.Builder
		for _, c := range name {
			if unicode.IsUpper(c) {
				snake.WriteByte('_')
			}
			snake.WriteRune(unicode.ToLower(c))
		}
		f.spellings = append(f.spellings, name, snake.String())
	}
	f.spellings = slices.Compact(f.spellings)
	return f
}

func listOf(f field) field {
	f.list = true
	return f
}

// find returns the index of the field that a parser could take name for, or
// -1, and whether name is a legal spelling of it.
func (s shape) find(name string) (index int, legal bool) {
	for i := range s {
		if s[i].spellings[0] == name {
			return i, true
		}
	}
	for i := range s {
		for _, spelling := range s[i].spellings {
			if strings.EqualFold(spelling, name) {
				return i, spelling == name
			}
		}
	}
	return -1, false
}

// A shapeError names a field by the table's spelling, so that it quotes nothing of the input.
type shapeError struct{ path, problem string }

func (e *shapeError) Error() string { return e.path + " " + e.problem }

// check gives each known member of n its role and its first spelling, and drops
// those that are null. Only data may be null, since any JSON value is data.
func (s shape) check(n *node) error {
	if err := n.Open(); err != nil {
		return err
	}
	var seen uint64
	hasNull := false
	for c := range n.Children() {
		i, legal := s.find(c.Name())
		if i < 0 {
			continue
		}
		f := &s[i]
		c.Rename(f.spellings[0])
		// Go matches "TaskID" and Python takes the later of "taskId" and
		// "task_id": either would let one id be checked and another used.
		if !legal {
			return &shapeError{c.Name(), "is written in the wrong case"}
		}
		if seen&(1<<i) != 0 {
			return &shapeError{c.Name(), "is given in two spellings"}
		}
		seen |= 1 << i
		if c.Is('n') && c.Name() != "data" {
			c.Tag, hasNull = roleNull, true
		} else if err := f.check(c); err != nil {
			return within(c.Name(), err)
		}
	}
	if hasNull {
		n.Remove(func(c *node) bool { return c.Tag == roleNull })
	}
	return nil
}

// within puts the name of the enclosing field in front of an error's path.
func within(name string, err error) error {
	if e, ok := errors.AsType[*shapeError](err); ok {
		e.path = strings.TrimSuffix(name+"."+e.path, ".")
	}
	return err
}

func (f *field) check(n *node) error {
	if !f.list {
		return f.checkOne(n)
	}
	if n.Kind() != '[' {
		return &shapeError{problem: "must be an array"}
	}
	n.Tag = roleKnown
	for c := range n.Children() {
		if err := f.checkOne(c); err != nil {
			return err
		}
	}
	return nil
}

// maxID bounds the ids that end up in the store and the audit log.
const maxID = 512

var kindNames = map[jsontext.Kind]string{'"': "a string", '{': "an object", 't': "true or false"}

func (f *field) checkOne(n *node) error {
	if f.kind != 0 && f.kind != n.Kind() && (f.kind != 't' || n.Kind() != 'f') {
		return &shapeError{problem: "must be " + kindNames[f.kind]}
	}
	n.Tag = f.role
	if f.role >= roleTask && f.role <= roleConfig {
		return checkID(n.Text())
	}
	if f.shape == nil || n.Kind() != '{' {
		return nil
	}
	if err := f.shape.check(n); err != nil || f.role != rolePart {
		return err
	}
	return checkPart(n)
}

func checkID(id string) error {
	if len(id) > maxID || strings.ContainsFunc(id, unicode.IsControl) {
		return &shapeError{problem: fmt.Sprintf("must be at most %d bytes, with no control character", maxID)}
	}
	return nil
}

// checkPart refuses a part that is text to one parser and a file to another,
// which would then get past the checks on files.
func checkPart(n *node) error {
	contents, kind := 0, ""
	for c := range n.Children() {
		switch c.Name() {
		case "text":
			contents, kind = contents+1, "text"
		case "data":
			if c.Kind() != 'n' {
				contents, kind = contents+1, "data"
			}
		case "file", "url", "raw":
			contents, kind = contents+1, "file"
		}
	}
	file := n.Get("file")
	if contents > 1 || file.Tagged(roleBytes) != nil && file.Get("uri") != nil {
		return &shapeError{problem: "has a part with two contents"}
	}
	if file != nil && (n.Get("mediaType") != nil || n.Get("filename") != nil) {
		return &shapeError{problem: "has a part that describes its file both inside and outside file"}
	}
	if contents == 0 {
		return nil
	}
	if tag := n.Get("kind"); tag != nil && tag.Text() != kind {
		return &shapeError{problem: "has a part whose kind is not that of its content"}
	}
	if kind != "data" {
		n.Take("data") // it is null, and beside other content that means absent
	}
	return nil
}
