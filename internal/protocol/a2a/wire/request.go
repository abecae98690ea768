package wire

import (
	"crypto/rand"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A Request is a call in any binding and dialect. Decoding moves everything that
// names a task, context, tenant or webhook out of the parsed body and into the
// exported fields, and encoding writes it back from them. So the agent gets what
// was checked, together with any edits that were made to those fields since.
type Request struct {
	Binding Binding // the caller's
	Dialect Dialect // the caller's
	Op      Op      // "" until it is known

	Tenant, TaskID, ContextID string
	References                []string    // other tasks that a message refers to
	ConfigID                  string      // of PushGet and PushDelete
	Push                      *PushConfig // of PushCreate, or inline in a send
	List                      ListQuery

	// What is left of the body, normalized. Copies of the request share these nodes.
	envelope      *node // the members of a JSON-RPC call besides the usual four
	rest          *node // the params, less the next two
	message       *node
	configuration *node
	readings      []jsontext.Value // of the texts that are JSON
	content       *Content         // cached

	from        form        // how the body was written
	agent       *form       // how the agent is called; nil for the caller's own way
	client      client      // what the headers say about the caller
	id          []byte      // JSON-RPC's; nil if there was none
	verb        string      // REST's
	path        names       // what the URL's path said
	configStyle configStyle // how the caller wrapped its push configuration
	noHistory   bool        // the caller asked for none, which a 0.3 agent may take for "no limit"
}

// A configStyle is one of the ways in which clients depart from their dialect's push configuration.
type configStyle uint8

const (
	usualConfig  configStyle = iota
	bareConfig               // REST03 with no object around it, as the JS SDK's 0.3 layer has it
	nestedConfig             // 1.0 as the .NET SDK has it: see PushConfig.nested
)

func (q *Request) callerForm() form {
	return form{q.Binding, q.Dialect, q.Dialect == REST03 && q.client.doubleBase64}
}

func (q *Request) agentForm() form {
	if q.agent != nil {
		return *q.agent
	}
	return q.callerForm()
}

// A ListQuery is the filter and page of a List. Its context is the Request's.
type ListQuery struct {
	State     State // "" for any
	After     time.Time
	PageSize  int // 0 if not given
	PageToken string
}

// Clone returns a copy whose exported fields can be edited apart from q's.
func (q *Request) Clone() *Request {
	c := *q
	c.References = slices.Clone(q.References)
	if q.Push != nil {
		push := *q.Push
		c.Push = &push
	}
	return &c
}

// DropBody keeps only what ReadReply and NewWriter need, so that the body does
// not stay in memory for as long as a stream lasts.
func (q *Request) DropBody() {
	q.envelope, q.rest, q.message, q.configuration, q.readings, q.content = nil, nil, nil, nil, nil, nil
}

// GetFor returns a Get for a task, to be sent the way that q is. It is for the rows of a List.
func (q *Request) GetFor(taskID string) *Request {
	return &Request{
		Binding: q.Binding, Dialect: q.Dialect, Op: Get, Tenant: q.Tenant, TaskID: taskID,
		from: q.from, agent: q.agent, client: q.client, id: q.id, noHistory: q.noHistory && q.Op == List,
		rest: object(member("historyLength", q.rest.Get("historyLength"))),
	}
}

// NewProbe returns a Get for a task that does not exist. It changes nothing at an
// agent, and the answer shows whether the agent understands and accepts the call.
func NewProbe(to Endpoint) *Request {
	return &Request{
		Binding: to.Binding, Dialect: to.Dialect, Op: Get, Tenant: to.Tenant, TaskID: "hopguard-probe-" + rand.Text(),
		from: form{binding: to.Binding, dialect: to.Dialect}, id: []byte("1"),
	}
}

// MessageID returns the id that the caller gave its message, or "".
func (q *Request) MessageID() string { return strings.Clone(q.message.Get("messageId").Text()) }

// MessageParts yields the parts of the request's message, if it has one. A
// change to a part shows in every copy of the request.
func (q *Request) MessageParts() iter.Seq[Part] { return Container{scope: scope{q.message}}.Parts() }

// Content is what a message says, in any dialect.
type Content struct {
	Texts []string
	// Data has the value of each data part. After those comes whatever else an
	// agent could take for data, so that a rule on data cannot be got round:
	// each text that is wholly a JSON object or array, and the other reading of
	// a part that the SDKs wrap or unwrap on its way between 0.3 and 1.0.
	Data []jsontext.Value
	// Readings is how many of the last of Data are no part of their own.
	Readings int
	Files    []File
}

// Content returns what the request's message says. It shares memory with the body.
func (q *Request) Content() Content {
	if q.content != nil {
		return *q.content
	}
	var c Content
	var otherReadings []jsontext.Value
	wraps := q.from.dialect != q.agentForm().dialect && q.agentForm().dialect != V1
	for p := range q.MessageParts() {
		switch p.Kind() {
		case PartText:
			c.Texts = append(c.Texts, p.Text())
		case PartData:
			c.Data = append(c.Data, p.Data())
			if value, _ := compatValue(p.n); value != nil {
				otherReadings = append(otherReadings, valueOf(value))
			} else if data := p.n.Get("data"); wraps && !data.Is('{') {
				otherReadings = append(otherReadings, compatData(data))
			}
		case PartFile:
			c.Files = append(c.Files, p.File())
		case PartOther:
		}
	}
	c.Data = slices.Concat(c.Data, q.readings, otherReadings)
	c.Readings = len(q.readings) + len(otherReadings)
	q.content = &c
	return c
}

// readTexts finds the texts that are JSON. Frameworks such as ADK send only text,
// so without this a rule on a message's data would never fire for them.
func (q *Request) readTexts(depth int) error {
	for p := range q.MessageParts() {
		if !mayBeJSON(p.n.Get("text").Raw()) {
			continue
		}
		readings, err := jsontree.Readings(p.Text(), depth)
		if err != nil {
			return fmt.Errorf("a text part is JSON that cannot be checked: %w", err)
		}
		q.readings = append(q.readings, readings...)
	}
	return nil
}

// mayBeJSON spares a long text of prose from being decoded: it starts with a letter or a digit.
func mayBeJSON(quoted []byte) bool {
	return len(quoted) > 2 && !unicode.IsDigit(rune(quoted[1])) && (quoted[1] >= utf8.RuneSelf || !unicode.IsLetter(rune(quoted[1])))
}
