package wire

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

func frame(payload []byte) []byte {
	n := len(payload)
	return append([]byte{0, byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}, payload...)
}

func marshal(t testing.TB, m proto.Message) []byte {
	t.Helper()
	b, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func grpcCall(op Op, payload []byte) *http.Request {
	return incoming("POST "+grpcService+string(op), string(frame(payload)), "Content-Type", typeGRPC)
}

func TestEveryOperationHasAGRPCMethod(t *testing.T) {
	for op := range operations {
		if m := grpcMethod(op); m == nil || m.IsStreamingServer() != op.Streams() {
			t.Errorf("%s is %v", op, m)
		}
	}
}

// A field given twice is legal protobuf. The agent must get only the one that was checked.
func TestGRPCRequestsAreRebuilt(t *testing.T) {
	twice := append(marshal(t, &a2apb.GetTaskRequest{Id: "theirs"}), marshal(t, &a2apb.GetTaskRequest{Id: "mine", Tenant: "a"})...)
	q, err := decode(grpcCall(Get, twice))
	if err != nil || q.TaskID != "mine" || q.Tenant != "a" {
		t.Fatalf("got %+v, %v", q, err)
	}
	q.Tenant = ""
	out := upstream(t, q)
	if got, want := readBody(out), frame(marshal(t, &a2apb.GetTaskRequest{Id: "mine"})); !bytes.Equal(got, want) || out.URL.Path != grpcService+"GetTask" {
		t.Errorf("sent %q to %s", got, out.URL)
	}
}

func TestAFloodOfEmptyPartsIsRefused(t *testing.T) {
	parts := bytes.Repeat([]byte{5<<3 | 2, 0}, jsontree.MaxNodes)
	_, err := decode(grpcCall(Send, protowire.AppendBytes([]byte{2<<3 | 2}, parts)))
	if f, ok := errors.AsType[*Fault](err); !ok || f.Status != 413 || !strings.Contains(f.Message, "protobuf fields") {
		t.Errorf("got %v", err)
	}
}

func TestGRPCRepliesCountOnlyWithTheirStatus(t *testing.T) {
	task := frame(marshal(t, &a2apb.Task{Id: "T", Status: &a2apb.TaskStatus{}}))
	for name, c := range map[string]struct {
		body   []byte
		status string
		kind   Kind
		fails  bool
		want   error
	}{
		"ok":               {body: task, status: "0"},
		"failed after all": {body: task, status: "13", kind: KindError},
		"no status":        {body: task, fails: true},
		"no message":       {status: "0", fails: true},
		"two messages":     {body: bytes.Repeat(task, 2), status: "0", fails: true},
		"cut short":        {body: task[:frameHeader], status: "0", fails: true},
		"unauthenticated":  {status: "16", fails: true, want: ErrCredential},
		"a false length":   {body: []byte{0, 0xff, 0xff, 0xff, 0xff}, status: "0", fails: true, want: ErrTooLarge},
	} {
		resp := response(200, typeGRPC, bytes.NewReader(c.body))
		resp.Trailer = http.Header{"Grpc-Status": {c.status}}
		all, err := events(call(GRPC, V1, Get), resp, limits)
		if (err != nil) != c.fails || c.want != nil && !errors.Is(err, c.want) || !c.fails && all[0].Kind != c.kind {
			t.Errorf("%s: got %v, %v", name, all, err)
		}
	}
}

func TestGRPCErrorsAreCleanedLikeAnyOther(t *testing.T) {
	q, rec := call(GRPC, V1, Get), httptest.NewRecorder()
	NewWriter(rec, q).Fail(&Fault{Code: CodeNotCancelable, Reason: "BAD", Message: "100% BAD\né"})
	e := oneEvent(t, q, rec.Result())
	if err := e.Strings(scrub); err != nil {
		t.Fatal(err)
	}
	wantJSON(t, string(oneEvent(t, q, written(t, q, e).Result()).body.JSON()), `{"code":9,"message":"100% \né","details":[
		{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":"TASK_NOT_CANCELABLE","domain":"a2a-protocol.org","metadata":{"reason":""}}]}`)
}
