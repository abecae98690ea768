package wire

import (
	"encoding/base64"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// appendMessage writes a tree as protobuf. Printing it for protojson to parse
// again would cost more than all the checks of a call together.
func appendMessage(b []byte, n *node, of protoreflect.MessageDescriptor) (_ []byte, err error) {
	if n.Raw() != nil && (n.Is('{') || n.Is('[')) {
		n, err = jsontree.Parse(n.Raw(), jsontree.Options{})
		if err != nil {
			return nil, err
		}
	}
	fields := of.Fields()
	switch name := of.FullName(); {
	case name == "google.protobuf.Value":
		return appendField(b, n, fields.ByName(valueFields[n.Kind()]))
	case name == "google.protobuf.Struct", name == "google.protobuf.ListValue":
		return appendMember(b, n, fields.Get(0))
	case strings.HasPrefix(string(name), "google.protobuf."): // each has a JSON form of its own
		m, err := newMessage(of)
		if err != nil || (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(n.JSON(), m) != nil {
			return nil, errProto
		}
		return proto.MarshalOptions{}.MarshalAppend(b, m)
	case !n.Is('{'):
		return nil, errProto
	}
	for c := range n.Children() {
		f := fields.ByJSONName(c.Name())
		if f == nil {
			f = fields.ByTextName(c.Name())
		}
		if f == nil || c.Is('n') && (f.Message() == nil || f.Message().FullName() != "google.protobuf.Value") {
			continue
		}
		b, err = appendMember(b, c, f)
		if err != nil {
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
	if f.IsList() && !n.Is('[') || f.IsMap() && !n.Is('{') {
		return nil, errProto
	}
	if err := n.Open(); err != nil {
		return nil, err
	}
	for c := range n.Children() {
		if f.IsList() {
			b, err = appendField(b, c, f)
		} else {
			b, err = delimited(b, f, func(b []byte) ([]byte, error) {
				return appendField(protowire.AppendString(protowire.AppendTag(b, 1, protowire.BytesType), c.Name()), c, f.MapValue())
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
	case kind == protoreflect.StringKind && n.Is('"'):
		return protowire.AppendString(tag(protowire.BytesType), n.Text()), nil
	case kind == protoreflect.BytesKind && n.Is('"'):
		text, encoding := strings.TrimRight(n.Text(), "="), base64.RawStdEncoding
		if strings.Contains(text, "-") || strings.Contains(text, "_") {
			encoding = base64.RawURLEncoding
		}
		return delimited(b, f, func(b []byte) ([]byte, error) { return encoding.AppendDecode(b, []byte(text)) })
	case kind == protoreflect.BoolKind && (n.Is('t') || n.Is('f')):
		return protowire.AppendVarint(tag(protowire.VarintType), protowire.EncodeBool(n.Is('t'))), nil
	case kind == protoreflect.DoubleKind && n.Is('0'):
		number, err := toDouble(n.Text())
		return protowire.AppendFixed64(tag(protowire.Fixed64Type), math.Float64bits(number)), err
	case kind == protoreflect.EnumKind && n.Is('n'):
		return protowire.AppendVarint(tag(protowire.VarintType), 0), nil
	case kind == protoreflect.EnumKind && n.Is('"'):
		if value := f.Enum().Values().ByName(protoreflect.Name(n.Text())); value != nil {
			return protowire.AppendVarint(tag(protowire.VarintType), uint64(value.Number())), nil
		}
		return b, nil // dropped, like a field that the schema lacks
	case kind == protoreflect.EnumKind, kind == protoreflect.Int32Kind:
		number, err := strconv.ParseInt(n.Text(), 10, 32)
		return protowire.AppendVarint(tag(protowire.VarintType), uint64(number)), err
	}
	return nil, errProto
}

var errInexact = errors.New("a number has more digits than gRPC can carry: send it as a string")

// toDouble reads a JSON number as the only kind that protobuf has for data. It
// refuses one that would be rounded, such as an account number of 20 digits.
func toDouble(literal string) (float64, error) {
	const alwaysExact, mostDigits = 15, 17
	number, err := strconv.ParseFloat(literal, 64)
	if err != nil {
		return 0, errInexact
	}
	if len(literal) <= alwaysExact {
		return number, nil
	}
	exact := literal == strconv.FormatFloat(number, 'f', -1, 64) || literal == strconv.FormatFloat(number, 'f', 0, 64)
	if strings.ContainsAny(literal, ".eE") {
		mantissa, _, _ := strings.Cut(strings.ToLower(literal), "e")
		exact = len(strings.Trim(strings.Replace(mantissa, ".", "", 1), "-0")) <= mostDigits
	}
	if !exact {
		return 0, errInexact
	}
	return number, nil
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
