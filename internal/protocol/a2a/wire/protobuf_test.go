package wire

import (
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"
)

// fill sets random fields of m, to so many levels.
func fill(t *rapid.T, m protoreflect.Message, levels int) {
	value := func(f protoreflect.FieldDescriptor, empty func() protoreflect.Value) protoreflect.Value {
		switch f.Kind() {
		case protoreflect.MessageKind:
			v := empty()
			fill(t, v.Message(), levels-1)
			return v
		case protoreflect.StringKind:
			return protoreflect.ValueOfString(rapid.StringN(0, 200, -1).Draw(t, "string"))
		case protoreflect.BytesKind:
			return protoreflect.ValueOfBytes(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		case protoreflect.BoolKind:
			return protoreflect.ValueOfBool(rapid.Bool().Draw(t, "bool"))
		case protoreflect.DoubleKind:
			return protoreflect.ValueOfFloat64(rapid.Float64().Draw(t, "double"))
		case protoreflect.EnumKind:
			return protoreflect.ValueOfEnum(protoreflect.EnumNumber(rapid.IntRange(0, f.Enum().Values().Len()-1).Draw(t, "enum")))
		case protoreflect.Int64Kind:
			return protoreflect.ValueOfInt64(rapid.Int64Range(0, 1<<32).Draw(t, "seconds"))
		}
		return protoreflect.ValueOfInt32(rapid.Int32Range(0, 999).Draw(t, "int"))
	}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		needed := f.Name() == "null_value" // a Value must have some kind
		if !needed && (levels <= 0 || rapid.Bool().Draw(t, "absent")) {
			continue
		}
		switch {
		case f.IsMap():
			key := rapid.SampledFrom([]string{"data", "metadata", "a\"b", ""}).Draw(t, "key")
			m.Mutable(f).Map().Set(protoreflect.ValueOfString(key).MapKey(), value(f.MapValue(), m.Mutable(f).Map().NewValue))
		case f.IsList():
			for range 2 {
				m.Mutable(f).List().Append(value(f, m.Mutable(f).List().NewElement))
			}
		default:
			m.Set(f, value(f, func() protoreflect.Value { return m.NewField(f) }))
		}
	}
}

func TestEveryMessageSurvivesTheTree(t *testing.T) {
	for i := range grpcMethods.Len() {
		for _, of := range []protoreflect.MessageDescriptor{grpcMethods.Get(i).Input(), grpcMethods.Get(i).Output()} {
			rapid.Check(t, func(t *rapid.T) {
				want, _ := newMessage(of)
				fill(t, want.ProtoReflect(), 7)
				tree, err := treeOf(want, 100)
				if err != nil {
					t.Fatal(err)
				}
				frame, err := toFrame(tree, of)
				got, _ := newMessage(of)
				if err != nil || proto.Unmarshal(frame[frameHeader:], got) != nil || !proto.Equal(got, want) {
					t.Fatalf("%v\n got %s\nwant %s", err, protojson.Format(got), protojson.Format(want))
				}
			})
		}
	}
}
