//go:build linux

package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
)

// rows is about 100 KB of JSON, in many small values and several scripts.
var rows = func() string {
	var all []string
	for i := range 600 {
		all = append(all, fmt.Sprintf(`{"id":%d,"guest":"Zoë Ångström","city":"東京","note":"Оплачено картой, чек №%[1]d","nights":3,"total":412.5,"tags":["late","sea view"]}`, i))
	}
	return "[" + strings.Join(all, ",") + "]"
}()

// otherResults are the server's answers, by a text that the request has.
var otherResults = map[string]string{
	`"resources/read"`:      `{"contents":[{"uri":"file:///trips.md","text":"` + answer + `"}]}`,
	`"prompts/get"`:         `{"messages":[{"role":"user","content":{"type":"text","text":"` + answer + `"}}]}`,
	`"completion/complete"`: `{"completion":{"values":["` + lastWords + `"]}}`,
	`"all rows"`:            `{"content":[{"type":"text","text":"` + lastWords + `"}],"structuredContent":{"rows":` + rows + `}}`,
}

func methods(l *lab) error {
	served := l.withTools()
	served.top += "\n  local: {command: [" + l.self + ", -stdio], unconfined: true, audience: " + audience + ", tools: {small: {side_effects: false}}}"
	guard, err := l.guard(served)
	if err != nil {
		return err
	}
	users := l.users[:8]
	sessions, err := l.openSessions(guard, "tools", users)
	localSessions, err2 := l.openSessions(guard, "local", users)
	if err := errors.Join(err, err2); err != nil {
		return err
	}
	const reference, small = "tools/call, 1 KB", `{"name":"small","arguments":{"question":"` + question + `"}}`
	var arms []*arm
	for _, c := range []struct{ name, method, params, want string }{
		{reference, "tools/call", small, lastWords},
		{"tools/call, 1 KB, on stdio", "tools/call", small, lastWords},
		{"tools/call, 100 KB of rows in", "tools/call", `{"name":"small","arguments":{"question":` + rows + `}}`, lastWords},
		{"tools/call, 100 KB of rows out", "tools/call", `{"name":"small","arguments":{"question":"all rows"}}`, lastWords},
		{"tools/list, 1,000 tools", "tools/list", `{}`, "inputSchema"},
		{"resources/read", "resources/read", `{"uri":"file:///trips.md"}`, lastWords},
		{"prompts/get", "prompts/get", `{"name":"trips"}`, lastWords},
		{"completion/complete", "completion/complete", `{"ref":{"type":"ref/prompt","name":"trips"},"argument":{"name":"day","value":"on"}}`, lastWords},
		{"ping", "ping", `{}`, "result"},
	} {
		server, ids := "tools", sessions
		if strings.HasSuffix(c.name, "stdio") {
			server, ids = "local", localSessions
		}
		arms = append(arms, &arm{name: c.name, stack: guard, load: mcpCalls(len(users), server, inSessions(rpcCall(c.method, c.params), ids), users, c.want), against: reference})
	}
	arms[0].against = ""
	return l.compare(&table{arms: arms})
}

var requestID = regexp.MustCompile(`"id":("[^"]*"|\d+)`)

func withIDOf(request, response []byte) []byte {
	const usual = `"id":1`
	id := requestID.Find(request)
	if string(id) == usual {
		return response
	}
	return bytes.Replace(response, []byte(usual), id, 1)
}

// serveStdio is serveTools on the standard input and output.
func serveStdio() error {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		if !requestID.Match(lines.Bytes()) {
			continue
		}
		answer := httptest.NewRecorder()
		serveTools(answer, lines.Bytes())
		fmt.Printf("%s\n", withIDOf(lines.Bytes(), answer.Body.Bytes()))
	}
	return lines.Err()
}

// features compares a tool call that has a side effect with the same call under each setting.
func features(l *lab) error {
	secure, trusting, err := selfSigned()
	if err != nil {
		return err
	}
	const reference = "a side effect on a known target"
	var arms []*arm
	for _, c := range []struct {
		name   string
		change func(*setup)
		want   string
	}{
		{reference, func(*setup) {}, lastWords},
		{"with TLS", func(s *setup) {
			s.top, s.files = "tls: {cert: ./tls.pem, key: ./tls.pem}\n"+s.top, map[string]string{"tls.pem": secure}
		}, lastWords},
		{"with capture", func(s *setup) { s.top = strings.Replace(s.top, "url:", "capture: true, url:", 1) }, lastWords},
		{"with a draft policy", func(s *setup) {
			s.top, s.files = "draft_policies: ./draft\n"+s.top, map[string]string{"draft/rules.rego": tenRules + toolRules + "\nhold contains \"long\" if count(input.tool.arguments.question) > 80"}
		}, lastWords},
		{"observed, and would be held", func(s *setup) { s.top = "mode: observe\n" + strings.Replace(s.top, "acme", "other", 1) }, lastWords},
		{"held", func(s *setup) { s.top, s.limits = strings.Replace(s.top, "acme", "other", 1), "holds: 1000000" }, "hold-"},
	} {
		served := l.withTools()
		c.change(&served)
		guard, err := l.guard(served)
		if err != nil {
			return err
		}
		read := &arm{name: "reading", stack: guard, load: toolCalls(32, "small", l.users, nil)}
		send := &arm{name: c.name, stack: guard, load: mcpCalls(32, "tools", []dialect{statelessCall("send")}, l.users, c.want), against: reference}
		if c.name == "with TLS" {
			read.load.tls, send.load.tls = trusting, trusting
		}
		if _, err := read.run(l, times(len(l.users))); err != nil { // so that each user is tainted
			return err
		}
		arms = append(arms, send)
	}
	arms[0].against = ""
	return l.compare(&table{arms: arms})
}

// selfSigned returns a certificate for loopback with its key, and a client's settings that trust it.
func selfSigned() (string, *tls.Config, error) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	return string(both), &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"}, err
}
