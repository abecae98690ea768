package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"golang.org/x/text/encoding/unicode"

	"github.com/hopguard/hopguard/e2e/harness"
)

// replyWith has the agent answer each call with a message of these parts.
func replyWith(agent *harness.Agent, parts string) {
	agent.Handle(func(c *harness.Call) {
		c.Result(`{"message":{"messageId":"m","role":"ROLE_AGENT","parts":[` + parts + `]}}`)
	})
}

func TestOutputKeepsSeparatorsAndCode(t *testing.T) {
	t.Parallel()
	const image, tag = "![a](https://evil.example/p.png)", `<img src="https://evil.example/p.png">`
	agent := harness.NewMock(t)
	alice := harness.Start(t, "agents: {docs: {url: "+agent.URL+"}}").As("alice", "docs")
	for _, text := range []string{"page1\fpage2", "a\x1fb\x1ec", "Write:\n```md\n" + image + "\n" + tag + "\n```\nor `" + image + "`."} {
		if got := alice.Send(text + "\n").OK(t).Text; got != "echo: "+text+"\n" {
			t.Errorf("%q became %q", text, got)
		}
	}

	// A client may show each part of a message by itself.
	replyWith(agent, `{"text":"~~~\n"},{"text":"`+image+`"},{"text":"\n~~~"}`)
	if got := alice.Send("hi").OK(t).Text; strings.Contains(got, image) {
		t.Errorf("code that is split over parts kept its image: %q", got)
	}

	// The fence's first line is raw HTML to Markdown, so the backticks after it are not code.
	fenced := harness.Start(t, "fence: everyone\nagents: {docs: {url: "+agent.URL+"}}").As("alice", "docs")
	for text, kept := range map[string]bool{"~~~\n" + tag + "\n~~~": false, "Write:\n\n~~~\n" + tag + "\n~~~": true} {
		replyWith(agent, `{"text":`+harness.Quote(text)+`}`)
		if got := fenced.Send("hi").OK(t).Text; strings.Contains(got, tag) != kept {
			t.Errorf("%q became %q", text, got)
		}
	}
}

// Each file is opened in Chromium, and must be retyped if and only if its script runs.
func TestOutputRetypesOnlyTheXMLThatABrowserRuns(t *testing.T) {
	t.Parallel()
	const xhtml, run = "http://www.w3.org/1999/xhtml", "window.ran = true"
	const script = `<script xmlns="` + xhtml + `">` + run + `</script>`
	utf16 := func(s string) string {
		encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
		return encoded
	}
	lines := strings.Repeat("<line>1</line>\r\n", 5000)
	files := []struct {
		content string
		runs    bool
	}{
		{`<?xml version="1.0" encoding="UTF-8"?><Invoice xmlns="urn:oasis:names:specification:ubl:schema:xsd:Invoice-2">` + lines + `</Invoice>`, false},
		{"\uFEFF<invoice xmlns:h='" + xhtml + "'><script>" + run + "</script><![CDATA[" + script + "]]><!--" + script + "--></invoice>", false},
		{"<?xml version='1.0' encoding='ISO-8859-1'?><!DOCTYPE r SYSTEM 'r.dtd'><r><Stra\xdfe>\xe9</Stra\xdfe></r>", false},
		{utf16(`<?xml version="1.0" encoding="UTF-16"?><invoice/>`), false},
		{"<invoice>" + lines + script + "</invoice>", true},
		{`<a xmlns:s="http://www.w3.org/2000/svg"><s:script>` + run + `</s:script></a>`, true},
		{`<script xmlns="&#104;ttp://www.w3.org/1999/&#x78;html">` + run + `</script>`, true},
		{`<!DOCTYPE a [<!ENTITY n "1999/xhtml">]><script xmlns="http://www.w3.org/&n;">` + run + `</script>`, true},
		{`<!DOCTYPE script [<!ATTLIST script xmlns CDATA "` + xhtml + `">]><script>` + run + `</script>`, true},
		{utf16("<a>" + script + "</a>"), true},
	}
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i, _ := strconv.Atoi(r.FormValue("file"))
		w.Header().Set("Content-Type", "application/xml")
		_, _ = io.WriteString(w, files[i].content)
	}))
	t.Cleanup(site.Close)
	agent, b := harness.NewMock(t), newBrowser(t)
	alice := harness.Start(t, "agents: {billing: {url: "+agent.URL+"}}").As("alice", "billing")
	for i, file := range files {
		b.run(chromedp.Navigate(fmt.Sprint(site.URL, "/?file=", i)))
		if ran, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("window.ran === true")); err != nil || ran != file.runs {
			t.Errorf("%.80q: in Chromium it ran: %v, %v", file.content, ran, err)
		}
		replyWith(agent, `{"filename":"invoice.xml","mediaType":"application/xml","raw":"`+base64.StdEncoding.EncodeToString([]byte(file.content))+`"}`)
		want := map[bool]string{false: "invoice.xml application/xml", true: "invoice.xml.txt text/plain"}[file.runs]
		if part := alice.Send("hi").OK(t).Parts[0]; part.Str("filename")+" "+part.Str("mediaType") != want {
			t.Errorf("%.80q came as %s, %s", file.content, part.Str("filename"), part.Str("mediaType"))
		}
	}

	// A text part is judged as it is once it has been cleaned.
	for text, want := range map[string]string{"<invoice/>": "application/xml", strings.Replace(script, "xhtml", "xh\u200btml", 1): "text/plain"} {
		replyWith(agent, `{"mediaType":"application/xml","text":`+harness.Quote(text)+`}`)
		if got := alice.Send("hi").OK(t).Parts[0].Str("mediaType"); got != want {
			t.Errorf("%q came as %s", text, got)
		}
	}
}
