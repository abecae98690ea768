package wire

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// UntranslatedKey is the metadata key under which a translated reply carries
// what the caller's dialect has no field for.
const UntranslatedKey = "urn:hopguard:untranslated:v1"

// A translator prepares a normalized tree for a receiver of another dialect or
// binding than the sender's. Nothing is lost in silence. A request that holds
// what the agent's dialect cannot express is an error. For a reply that would
// come too late, as the agent has acted, so there it is carried in metadata.
type translator struct {
	from, to form
	op       Op   // of a request, and "" for a reply
	refuses  bool // what cannot be expressed is an error, and is not carried
	final    bool // the reply is a status update that the agent marked as its last
	err      error
}

// object translates the members of n itself. The speller calls it for each object, from the top down.
func (t *translator) object(n *node) {
	if n.Tag == rolePart {
		t.part(n)
	}
	takeAsWritten(n)
	switch n.Tag {
	case roleParams:
		t.params(n)
	case roleConfiguration:
		t.historyLength(n)
	case roleMessage:
		t.message(n)
	case roleArtifact:
		t.require(n, literal("artifactId", emptyString), literal("parts", emptyArray))
	case roleTaskObject, roleArtifactUpdate, roleStatusUpdate:
		t.event(n)
	case rolePart:
	default:
		return
	}
	if t.to.binding == GRPC {
		t.removeUnknown(n, n, "")
	}
}

var emptyString, emptyArray = []byte(`""`), []byte(`[]`)

// lacks deals with a member that the receiver has no field for, and that has
// been taken out of its object. owner is the nearest object that has metadata.
// what describes the member for an error, and must quote nothing of the input.
func (t *translator) lacks(owner, member *node, what string) {
	switch {
	case member == nil || isEmpty(member):
	case !t.refuses:
		carry(owner, member)
	case t.err == nil:
		t.err = fmt.Errorf("the agent speaks A2A %s over %s, which cannot express %s", t.to.dialect.Version(), t.to.binding, what)
	}
}

// isEmpty reports whether n is "", [], {} or null, which ProtoJSON takes for absent.
func isEmpty(n *node) bool {
	switch string(n.Raw()) {
	case "":
		return n.First() == nil
	case `""`, "[]", "{}", "null":
		return true
	}
	return false
}

// carry puts a member into the metadata of owner, under UntranslatedKey.
func carry(owner, member *node) {
	metadata := metadataOf(owner)
	carried := metadata.Get(UntranslatedKey)
	if !carried.Is('{') || carried.Open() != nil {
		carried = jsontree.Member(UntranslatedKey, jsontree.Object())
		metadata.Set(carried)
	}
	carried.Set(member)
}

// removeUnknown is for a receiver that has no room for fields that A2A does not define.
func (t *translator) removeUnknown(owner, n *node, prefix string) {
	var unknown []*node
	n.Remove(func(c *node) bool {
		if c.Tag == roleUnknown {
			unknown = append(unknown, member(prefix+c.Name(), c))
		}
		return c.Tag == roleUnknown
	})
	if len(unknown) > 0 {
		t.lacks(owner, member(prefix+"fields", jsontree.Object(unknown...)), "a field that A2A does not define")
	}
}

// require adds those of the members that n lacks, if the receiver is JSONRPC03.
// Its schema requires some fields that ProtoJSON leaves out when they are empty.
func (t *translator) require(n *node, members ...*node) {
	for _, m := range members {
		if t.to.dialect == JSONRPC03 && n.Get(m.Name()) == nil {
			n.Append(m)
		}
	}
}

func (t *translator) params(n *node) {
	t.historyLength(n)
	if t.op.Sends() {
		// 1.0 waits for the result unless it is told not to. In 0.3 that is not settled, so it is said.
		if t.to.dialect != V1 && n.Get("configuration") == nil {
			n.Append(member("configuration", object()).As(roleConfiguration))
		}
		return
	}
	if hasMetadata := t.to.dialect == JSONRPC03 || t.to.dialect == V1 && t.op == Cancel; !hasMetadata {
		dropTraceKeys(n) // the headers carry the trace
		t.lacks(n, n.Take("metadata"), "metadata on this operation")
	}
	if t.to.binding == REST && t.op != Cancel && t.op != PushCreate { // it has no body
		t.removeUnknown(n, n, "")
	}
	if t.to.binding == GRPC {
		n.Take("contextId") // it has been checked to be the task's own, so it adds nothing
	}
	if t.op == PushList && t.to.dialect == JSONRPC03 {
		n.Take("pageSize") // the agent returns them all
		t.lacks(n, n.Take("pageToken"), "a pageToken for push configurations")
	}
	toNumber(n, "pageSize")
}

func (t *translator) historyLength(n *node) {
	toNumber(n, "historyLength")
	// In REST03, zero is how clients say "no limit". In the other dialects it means "none".
	if t.from.dialect == REST03 && n.Get("historyLength").Text() == "0" {
		n.Take("historyLength")
	}
}

// toNumber turns a count that came as a string, in a query or in ProtoJSON, into a number.
func toNumber(n *node, name string) {
	if c := n.Get(name); c.Is('"') {
		if i, err := count(c); err == nil {
			n.Set(number(name, i))
		}
	}
}

func (t *translator) message(n *node) {
	author := n.Get("role")
	if _, known := authors.values[author.Text()]; !known {
		if author.Text() != "ROLE_UNSPECIFIED" {
			t.lacks(n, n.Take("role"), "a role other than user or agent")
		}
		usual := authorUser
		if t.op == "" {
			usual = authorAgent
		}
		n.Set(text("role", usual))
	}
	t.require(n, literal("messageId", emptyString), literal("parts", emptyArray))
	if t.to.dialect == REST03 {
		t.lacks(n, n.Take("referenceTaskIds"), "referenceTaskIds")
	}
}

// event translates a task or an update, and its status.
func (t *translator) event(n *node) {
	t.require(n, literal("contextId", emptyString))
	if n.Tag == roleTaskObject && t.to.binding == GRPC {
		t.lacks(n, n.Take("taskId"), "")
	}
	status := n.Get("status")
	if n.Tag == roleArtifactUpdate || status == nil {
		return
	}
	state := stateOf(status.Get("state"))
	if state == "" {
		t.lacks(n, member("status.state", status.Get("state")), "")
		status.Set(text("state", StateUnknown.spell(V1)))
	}
	// 0.3 JSON-RPC allows a time with no zone. Clients of the others would refuse the whole reply.
	if stamp := status.Get("timestamp"); stamp != nil && t.to.dialect != JSONRPC03 {
		if _, err := time.Parse(time.RFC3339, stamp.Text()); err != nil {
			t.lacks(n, member("status.timestamp", status.Take("timestamp")), "")
		}
	}
	if t.to.binding == GRPC {
		t.removeUnknown(n, status, "status.")
	}
	// A stream may go on after auth-required, once the agent has its credential.
	if n.Tag == roleStatusUpdate && t.to.dialect != V1 {
		n.Set(boolean("final", t.final || state.Terminal() || state == StateInputRequired))
	}
}

// impliedTypes are the media types that say no more than the kind of a part does.
var impliedTypes = map[PartKind]string{PartText: "text/plain", PartData: typeJSON}

func (t *translator) part(n *node) {
	flattenBlocks(n)
	kept := n.Tagged(roleAsWritten)
	t.lacks(n, kept.Take("file"), "a field of a file that A2A does not define")
	t.lacks(n, kept.Take("data"), "a field beside a part's data that A2A does not define")

	kind := partKind(n)
	switch kind {
	case PartOther:
		t.lacks(n, cmp.Or(n.Take("kind"), text("kind", "none")), "a part with no content")
		n.Set(jsontree.String("text", "").As(roleText))
	case PartFile:
		toStandardBase64(n.Get("raw"))
		return
	case PartData:
		unwrapCompatData(n)
		if t.to.dialect != V1 {
			wrapCompatData(n)
		}
	case PartText:
	}
	if t.to.dialect != V1 {
		if mediaType := n.Take("mediaType"); mediaType.Text() != impliedTypes[kind] {
			t.lacks(n, mediaType, "a mediaType on a text or data part")
		}
		t.lacks(n, n.Take("filename"), "a filename on a text or data part")
	}
}

// toStandardBase64 is for 0.3 peers, which lack ProtoJSON's leniency about the alphabet and padding.
func toStandardBase64(raw *node) {
	s := raw.Text()
	if strings.Contains(s, "\n") || len(s)%4 == 0 && !strings.Contains(s, "-") && !strings.Contains(s, "_") {
		return
	}
	raw.SetText(strings.NewReplacer("-", "+", "_", "/").Replace(s) + "==="[:(4-len(s)%4)%4])
}

// Data in 0.3 must be an object. The official SDKs write any other value as
// {"value": VALUE}, and set this key in the part's metadata.
const compatDataKey = "data_part_compat"

func wrapCompatData(part *node) {
	if data := part.Get("data"); !data.Is('{') {
		part.Set(literal("data", compatData(data)))
		metadataOf(part).Set(jsontree.Bool(compatDataKey, true))
	}
}

func compatData(value *node) []byte { return jsontree.Object(member("value", value)).JSON() }

func unwrapCompatData(part *node) {
	value, alone := compatValue(part)
	if value == nil || !alone || value.Is('{') {
		return // wrapCompatData could not bring it back
	}
	part.Set(member("data", value).As(roleKnown))
	metadata := part.Tagged(roleMetadata)
	metadata.Take(compatDataKey)
	if metadata.First() == nil {
		part.Take("metadata")
	}
}

// compatValue returns what the SDKs would unwrap from a data part, or nil, and whether the data holds nothing else.
func compatValue(part *node) (value *node, alone bool) {
	if part.Tagged(roleMetadata).Get(compatDataKey) == nil {
		return nil, false
	}
	data := member("", part.Get("data"))
	if !data.Is('{') || data.Open() != nil {
		return nil, false
	}
	return data.Get("value"), data.First() == data.Last() && part.Tagged(roleMetadata).Get(compatDataKey).Is('t')
}
