package wire

import (
	"bytes"
	"context"
	"net/http"
	"strings"
	"testing"
)

type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) WriteHeader(int)             {}
func (discard) Write(b []byte) (int, error) { return len(b), nil }

// BenchmarkCall measures all that this package does for one send: decode and
// rebuild the request, then read, label and write the reply.
func BenchmarkCall(b *testing.B) {
	const id = "0b9c7e52-3c1f-4a56-9d0e-6f1f5f0a7c11"
	line := "Two rooms are free on the night of the fourth. "
	params := `{"message":{"messageId":"` + id + `","role":"ROLE_USER","parts":[{"text":"` + strings.Repeat(line, 6) + `"}]}}`
	label := []byte(`{"level":"untrusted","source":"hotels"}`)
	for _, size := range []struct{ name, part string }{
		{"1KB", `{"text":"` + strings.Repeat(line, 8) + `"}`},
		{"1MB text", `{"text":"` + strings.Repeat(line+`\n`, 1<<20/len(line)) + `"}`},
		{"1MB file", `{"raw":"` + strings.Repeat("QUJD", 1<<18) + `"}`},
	} {
		task := `{"task":{"id":"` + id + `","contextId":"` + id + `","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"a","parts":[` + size.part + `]}]}}`
		for _, r := range []*http.Request{incoming("POST /", rpc("SendMessage", params)), incoming("POST /message:send", params), grpcRequest(b, Send, params)} {
			body, binding := readBody(r), Detect(r, r.URL.Path).Binding
			rec := written(b, call(binding, V1, Send), oneEvent(b, call(REST, V1, Send), jsonResponse(200, task)))
			b.Run(size.name+"/"+binding.String(), func(b *testing.B) {
				b.ReportAllocs()
				var reply bytes.Reader
				resp, w := response(200, rec.Header().Get("Content-Type"), &reply), discard{}
				resp.ContentLength, resp.Trailer = int64(rec.Body.Len()), http.Header{"Grpc-Status": {"0"}}
				for b.Loop() {
					q := Detect(r, r.URL.Path)
					err := q.Decode(r, body, limits.Depth)
					if err == nil {
						_, err = q.Upstream(context.Background(), endpoint)
					}
					if err != nil {
						b.Fatal(err)
					}
					reply.Reset(rec.Body.Bytes())
					read, err := ReadReply(q, resp, limits)
					if err != nil {
						b.Fatal(err)
					}
					e, _ := read.Next()
					for h := range e.Containers() {
						for p := range h.Parts() {
							p.Label("urn:hopguard:trust:v1", label)
						}
					}
					if err := NewWriter(w, q).Send(e); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
