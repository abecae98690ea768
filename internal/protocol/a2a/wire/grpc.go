package wire

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	_ "google.golang.org/genproto/googleapis/rpc/errdetails" // the types of error details
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hopguard/hopguard/internal/protocol/httpbody"
	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A gRPC message is turned into its ProtoJSON, which is dialect V1, and back, so
// no check has to be written for gRPC. A field that the 1.0 schema lacks arrives
// with no name, so it cannot be checked and is dropped.

const (
	grpcService = "/lf.a2a.v1.A2AService/"
	frameHeader = 5 // a flag for compression, and the length
)

var grpcMethods = (*a2apb.Task)(nil).ProtoReflect().Descriptor().ParentFile().Services().ByName("A2AService").Methods()

func grpcMethod(op Op) protoreflect.MethodDescriptor {
	return grpcMethods.ByName(protoreflect.Name(op))
}

func newMessage(of protoreflect.MessageDescriptor) (proto.Message, error) {
	t, err := protoregistry.GlobalTypes.FindMessageByName(of.FullName())
	if err != nil {
		return nil, err
	}
	return t.New().Interface(), nil
}

var errProto = errors.New("not a valid message of this gRPC method")

// fromProto parses a serialised message.
func fromProto(b []byte, of protoreflect.MessageDescriptor, depth int) (*node, error) {
	// A level of JSON in a data part takes three of protobuf.
	if budget := jsontree.MaxNodes; !fits(b, of, 3*depth, &budget) {
		return nil, fmt.Errorf("%w of %d protobuf fields, nested %d deep", ErrTooLarge, jsontree.MaxNodes, depth)
	}
	m, err := newMessage(of)
	if err != nil {
		return nil, err
	}
	if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(b, m) != nil {
		return nil, errProto
	}
	return treeOf(m, depth)
}

func treeOf(m proto.Message, depth int) (*node, error) {
	encoded, err := protojson.Marshal(m)
	if err != nil {
		return nil, errProto
	}
	return parse(encoded, depth)
}

// fits reports whether a message has no more fields than budget, and is nested no
// deeper than depth. Unmarshalling takes a hundred bytes of memory for a field that
// can be written in two, so a small message could otherwise exhaust the memory.
func fits(b []byte, of protoreflect.MessageDescriptor, depth int, budget *int) bool {
	for len(b) > 0 {
		number, wireType, tag := protowire.ConsumeTag(b)
		if tag < 0 {
			break
		}
		size := protowire.ConsumeFieldValue(number, wireType, b[tag:])
		if size < 0 {
			break
		}
		*budget--
		if *budget < 0 || depth < 0 {
			return false
		}
		if f := of.Fields().ByNumber(number); f != nil && f.Message() != nil && wireType == protowire.BytesType {
			if inner, _ := protowire.ConsumeBytes(b[tag:]); !fits(inner, f.Message(), depth-1, budget) {
				return false
			}
		}
		b = b[tag+size:]
	}
	return true // what is malformed, Unmarshal refuses
}

// toFrame serialises n as one frame.
func toFrame(n *node, of protoreflect.MessageDescriptor) ([]byte, error) {
	frame, err := appendMessage(make([]byte, frameHeader, frameHeader+n.Size()), n, of)
	if errors.Is(err, errInexact) {
		return nil, err
	} else if err != nil {
		return nil, errProto // the cause could quote the input
	}
	binary.BigEndian.PutUint32(frame[1:], uint32(len(frame)-frameHeader))
	return frame, nil
}

func (q *Request) decodeGRPC(r *http.Request, body []byte, depth int) (*node, error) {
	contentType := r.Header.Get("Content-Type")
	switch {
	case q.Op == "" || r.Method != http.MethodPost:
		return nil, &Fault{Code: CodeUnknownMethod, Message: "only the gRPC methods of A2A 1.0, lf.a2a.v1.A2AService, are served"}
	case contentType != typeGRPC && contentType != typeGRPC+"+proto":
		return nil, &Fault{Code: CodeContentType, Message: "Content-Type must be " + typeGRPC}
	case len(body) < frameHeader || int64(binary.BigEndian.Uint32(body[1:])) != int64(len(body)-frameHeader):
		return nil, &Fault{Code: CodeParse, Message: "the body must be exactly one gRPC message"}
	case body[0] != 0:
		return nil, &Fault{Code: CodeContentType, Message: "send the message uncompressed"}
	}
	params, err := fromProto(body[frameHeader:], grpcMethod(q.Op).Input(), depth)
	if err != nil {
		return nil, fault(CodeParse, fmt.Errorf("request body: %w", err))
	}
	return params, nil
}

// readFrame returns the next message of a reply, or io.EOF after the last.
func readFrame(r io.Reader, limit int64, meter func(io.Reader, int64) (io.Reader, error)) ([]byte, error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	b, err := httpbody.ReadAll(r, int64(binary.BigEndian.Uint32(header[1:])), limit)
	if err != nil || header[0] == 0 {
		return b, err
	}
	inflated, err := gzip.NewReader(bytes.NewReader(b))
	if err != nil {
		return nil, httpbody.Unexpected(err)
	}
	metered, err := meter(inflated, httpbody.UnknownSize)
	if err != nil {
		return nil, httpbody.Unexpected(err)
	}
	return httpbody.ReadAll(metered, httpbody.UnknownSize, limit)
}

// readStatus returns a finished reply's google.rpc.Status, or nil if that is OK.
func readStatus(resp *http.Response, depth int) (*node, error) {
	h := resp.Trailer
	if h.Get("Grpc-Status") == "" {
		h = resp.Header // a reply with no message may have no trailers either
	}
	code, err := strconv.ParseInt(h.Get("Grpc-Status"), 10, 32)
	if err != nil {
		return nil, errors.New("the reply ended with no grpc-status")
	}
	if code == 0 {
		return nil, nil
	}
	var s status.Status
	if b, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(h.Get("Grpc-Status-Details-Bin"), "=")); err == nil {
		_ = proto.Unmarshal(b, &s) // details are optional, and each is checked below
	}
	// A detail of an unknown type cannot be cleaned, so it is dropped.
	var details []*anypb.Any
	for _, detail := range s.GetDetails() {
		if _, err := treeOf(detail, depth); err == nil {
			details = append(details, detail)
		}
	}
	message := h.Get("Grpc-Message")
	if decoded, err := url.PathUnescape(message); err == nil {
		message = decoded
	}
	return treeOf(&status.Status{Code: int32(code), Message: strings.ToValidUTF8(message, "\ufffd"), Details: details}, depth+2)
}

// fitsAny reports whether an error's detail is of a type that gRPC can carry.
func fitsAny(detail *node) bool {
	return protojson.Unmarshal(detail.JSON(), new(anypb.Any)) == nil
}

// writeStatus puts a google.rpc.Status among the headers, each name after prefix.
func writeStatus(h http.Header, prefix string, s *node) {
	h.Set(prefix+"Grpc-Status", s.Get("code").Text())
	h.Set(prefix+"Grpc-Message", url.PathEscape(s.Get("message").Text()))
	// Cleaning may have made a detail invalid. The code and message are then sent without the details.
	if frame, err := toFrame(s, (*status.Status)(nil).ProtoReflect().Descriptor()); err == nil {
		h.Set(prefix+"Grpc-Status-Details-Bin", base64.RawStdEncoding.EncodeToString(frame[frameHeader:]))
	}
}
