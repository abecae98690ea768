package wire

import (
	"encoding/base64"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// appendMessage writes a tree as protobuf. Printing it for protojson to parse
// again would cost more than all the checks of a call together.
func appendMessage(b []byte, n *node, of protoreflect.MessageDescriptor) (_ []byte, err error) {
	if n.raw != nil && (n.is('{') || n.is('[')) {
		if n, err = parse(n.raw, anyDepth, anyDepth); err != nil {
			return nil, err
		}
	}
	fields := of.Fields()
	switch name := of.FullName(); {
	case name == "google.protobuf.Value":
		return appendField(b, n, fields.ByName(valueFields[n.kind]))
	case name == "google.protobuf.Struct", name == "google.protobuf.ListValue":
		return appendMember(b, n, fields.Get(0))
	case strings.HasPrefix(string(name), "google.protobuf."): // each has a JSON form of its own
		m, err := newMessage(of)
		if err != nil || (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(n.json(), m) != nil {
			return nil, errProto
		}
		return proto.MarshalOptions{}.MarshalAppend(b, m)
	case !n.is('{'):
		return nil, errProto
	}
	for c := range n.children() {
		f := fields.ByJSONName(c.name)
		if f == nil {
			f = fields.ByTextName(c.name)
		}
		if f == nil || c.is('n') && (f.Message() == nil || f.Message().FullName() != "google.protobuf.Value") {
			continue
		}
		if b, err = appendMember(b, c, f); err != nil {
			return nil, err
		}
	}
	return b, nil
}

var valueFields = [256]protoreflect.Name{
	'n': "null_value", '0': "number_value", '"': "string_value", 't': "bool_value", 'f': "bool_value", '{': "struct_value", '[': "list_value",
}

// appendMember writes a field that may be a list or a map.
func appendMember(b []byte, n *node, f protoreflect.FieldDescriptor) (_ []byte, err error) {
	if !f.IsList() && !f.IsMap() {
		return appendField(b, n, f)
	}
	if f.IsList() && !n.is('[') || f.IsMap() && !n.is('{') {
		return nil, errProto
	}
	if err := n.open(); err != nil {
		return nil, err
	}
	for c := range n.children() {
		if f.IsList() {
			b, err = appendField(b, c, f)
		} else {
			b, err = delimited(b, f, func(b []byte) ([]byte, error) {
				return appendField(protowire.AppendString(protowire.AppendTag(b, 1, protowire.BytesType), c.name), c, f.MapValue())
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

// appendField writes one value, of the kinds that A2A's messages have.
func appendField(b []byte, n *node, f protoreflect.FieldDescriptor) ([]byte, error) {
	tag := func(t protowire.Type) []byte { return protowire.AppendTag(b, f.Number(), t) }
	switch kind := f.Kind(); {
	case kind == protoreflect.MessageKind:
		return delimited(b, f, func(b []byte) ([]byte, error) { return appendMessage(b, n, f.Message()) })
	case kind == protoreflect.StringKind && n.is('"'):
		return protowire.AppendString(tag(protowire.BytesType), n.str()), nil
	case kind == protoreflect.BytesKind && n.is('"'):
		text, encoding := strings.TrimRight(n.str(), "="), base64.RawStdEncoding
		if strings.Contains(text, "-") || strings.Contains(text, "_") {
			encoding = base64.RawURLEncoding
		}
		return delimited(b, f, func(b []byte) ([]byte, error) { return encoding.AppendDecode(b, []byte(text)) })
	case kind == protoreflect.BoolKind && (n.is('t') || n.is('f')):
		return protowire.AppendVarint(tag(protowire.VarintType), protowire.EncodeBool(n.is('t'))), nil
	case kind == protoreflect.DoubleKind && n.is('0'):
		number, err := strconv.ParseFloat(n.str(), 64)
		return protowire.AppendFixed64(tag(protowire.Fixed64Type), math.Float64bits(number)), err
	case kind == protoreflect.EnumKind && n.is('n'):
		return protowire.AppendVarint(tag(protowire.VarintType), 0), nil
	case kind == protoreflect.EnumKind && n.is('"'):
		if value := f.Enum().Values().ByName(protoreflect.Name(n.str())); value != nil {
			return protowire.AppendVarint(tag(protowire.VarintType), uint64(value.Number())), nil
		}
		return b, nil // dropped, like a field that the schema lacks
	case kind == protoreflect.EnumKind, kind == protoreflect.Int32Kind:
		number, err := strconv.ParseInt(n.str(), 10, 32)
		return protowire.AppendVarint(tag(protowire.VarintType), uint64(number)), err
	}
	return nil, errProto
}

// delimited writes a field whose length is known only once it is written.
func delimited(b []byte, f protoreflect.FieldDescriptor, write func([]byte) ([]byte, error)) ([]byte, error) {
	b = append(protowire.AppendTag(b, f.Number(), protowire.BytesType), 0)
	start := len(b)
	b, err := write(b)
	if err != nil {
		return nil, err
	}
	var size [10]byte
	return slices.Replace(b, start-1, start, protowire.AppendVarint(size[:0], uint64(len(b)-start))...), nil
}
