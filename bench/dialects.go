//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// A dialect is one way to spell the call of about 1 KB: 400 bytes out and 600 back.
type dialect struct {
	name, path, version string
	request, reply      template
	headers             string // more of them, each with its line end
}

const (
	question = `Please list my expense reports for quarter ` + hole + `, grouped by cost centre, and point out any that wait for approval.`
	answer   = `You filed four reports, ` + hole + ` being the latest. Two under Sales are approved and paid. One under Research waits ` +
		`for approval by your manager, and one under Travel lacks the receipt for a taxi ride from the airport on the last day.`
	accepts = `"acceptedOutputModes":["text/plain","application/json"],"historyLength":0`
	stamp   = `"timestamp":"2026-01-01T00:00:00Z"`
	ids     = `"id":"` + taskID + `","contextId":"` + contextID + `"`

	messageID = hole + "-4e0b-8a35-0c6f1d2e7b44"
	taskID    = hole + "-4c1a-9d27-5b8e3f60a1c2"
	contextID = hole + "-47f3-b0c4-91d2e6a7f835"

	sendV1   = `{"message":{"messageId":"` + messageID + `","role":"ROLE_USER","parts":[{"text":"` + question + `"}]},"configuration":{` + accepts + `}}`
	sendJ03  = `{"message":{"kind":"message","messageId":"` + messageID + `","role":"user","parts":[{"kind":"text","text":"` + question + `"}]},"configuration":{` + accepts + `}}`
	artifact = `"artifactId":"reports","name":"Expense reports"`
)

func taskV1(state, part string) string {
	return `{"task":{` + ids + `,"status":{"state":"TASK_STATE_` + state + `",` + stamp + `},"artifacts":[{` + artifact + `,"parts":[` + part + `]}]}}`
}

func rpcCall(method, params string) template {
	return parse(`{"jsonrpc":"2.0","id":1,"method":"` + method + `","params":` + params + `}`)
}

func rpcResult(result string) string { return `{"jsonrpc":"2.0","id":1,"result":` + result + `}` }

const grpcPath = "/lf.a2a.v1.A2AService/SendMessage"

var (
	doneV1   = taskV1("COMPLETED", `{"text":"`+answer+`"}`)
	jsonRPC  = dialect{"JSON-RPC 1.0", "", "1.0", rpcCall("SendMessage", sendV1), parse(rpcResult(doneV1)), ""}
	streamed = dialect{version: "1.0", request: rpcCall("SendStreamingMessage", sendV1)}
	dialects = []dialect{
		jsonRPC,
		{"JSON-RPC 0.3", "", "0.3", rpcCall("message/send", sendJ03), parse(rpcResult(
			`{"kind":"task",` + ids + `,"status":{"state":"completed",` + stamp + `},"artifacts":[{` + artifact + `,"parts":[{"kind":"text","text":"` + answer + `"}]}]}`)), ""},
		{"REST 1.0", "/message:send", "1.0", parse(sendV1), parse(doneV1), ""},
		{"REST 0.3", "/v1/message:send", "0.3", parse(strings.Replace(sendV1, `"parts"`, `"content"`, 1)), parse(doneV1), ""},
		{
			"gRPC 1.0", grpcPath, "1.0",
			grpcRequest("small"), frame(doneV1, &a2apb.SendMessageResponse{}), "",
		},
	}
)

func grpcRequest(agent string) template {
	return frame(`{"tenant":"`+agent+`",`+sendV1[1:], &a2apb.SendMessageRequest{})
}

// frame turns JSON into a gRPC message. A hole is as long as what fills it, so the lengths stay true.
func frame(text string, m proto.Message) template {
	if err := protojson.Unmarshal([]byte(text), m); err != nil {
		panic(err)
	}
	body, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	return parse(string(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)))
}

// A template is a body with holes, filled afresh for each call so that no two are alike.
type template []string

const hole = "@@@@@@@@-@@@@"

func parse(body string) template { return strings.Split(body, hole) }

func (t template) size() (n int) {
	for _, piece := range t {
		n += len(piece) + len(hole)
	}
	return n - len(hole)
}

func newID() string {
	n := rand.Uint64()
	return fmt.Sprintf("%08x-%04x", uint32(n), uint16(n>>32))
}

func (t template) fill(b []byte, id string) []byte {
	for i, piece := range t {
		if i > 0 {
			b = append(b, id...)
		}
		b = append(b, piece...)
	}
	return b
}
