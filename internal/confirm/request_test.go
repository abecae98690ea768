package confirm

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/call/calltest"
	"github.com/hopguard/hopguard/internal/protocol"
	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
)

const account = "DE89370400440532013000"

var planted = marksOf(approvals.Request{Derived: []call.Derived{{Kind: "account", Source: "hotels", Value: account}, {Kind: "account", Source: "mail", Value: account}}})

// drawn writes a Text with its stand-ins in [brackets], and its marks in <these>.
func drawn(t Text) string {
	var b strings.Builder
	for _, span := range t {
		switch {
		case span.Mark != nil:
			fmt.Fprintf(&b, "<%s %s>", span.Text, span.Mark.Label)
		case span.StandIn:
			fmt.Fprintf(&b, "[%s]", span.Text)
		default:
			b.WriteString(span.Text)
		}
	}
	return b.String()
}

func drawnFields(fields []Field) (s string) {
	for _, f := range fields {
		s += drawn(f.Name) + "=" + drawn(f.Value) + ";"
	}
	return s
}

// all is everything on the page but the exact request.
func (r *Request) all() (s string) {
	for _, p := range r.Parts {
		if p.File != nil {
			s += drawn(p.File.Name) + " " + drawn(p.File.About) + " "
		}
		s += drawn(p.Text) + drawnFields(p.Fields) + "\n"
	}
	return s + drawnFields(r.Extras)
}

// held returns the body of a message as it comes back from a hold.
func held(t *testing.T, path, version, body string) call.Body {
	t.Helper()
	r := httptest.NewRequest("POST", path, nil)
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("A2A-Version", version)
	q := wire.Detect(r, path)
	if err := q.Decode(r, []byte(body), 100); err != nil {
		t.Fatal(err)
	}
	stored, err := q.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	action, err := protocol.Describe("a2a", stored)
	if err != nil {
		t.Fatal(err)
	}
	return action.Body
}

func heldParts(t *testing.T, parts string) call.Body {
	return held(t, "/message:send", "1.0", `{"message":{"messageId":"m","role":"ROLE_USER","parts":[`+parts+`]}}`)
}

func TestHonestTextIsLeftAloneAndTheRestIsSpeltOut(t *testing.T) {
	for text, want := range map[string]string{
		"Dear Zoë,\r\n\r\n\tthanks ❤\ufe0f می\u200cخواهم": "Dear Zoë,\n\n\tthanks ❤\ufe0f می\u200cخواهم",
		"a\n \n\u00a0\n\nb":                       "a\n[3 blank lines]\nb",
		"a" + strings.Repeat("\u2800", 40) + "b":  "a [40 spaces] b",
		"pay\u200d\u202e\U000e0041\rx\xff":        `pay[\u200d\u202e\U000e0041\u000d]x[\xff]`,
		"é\ufe0f\ufe0f":                           `é[\ufe0f\ufe0f]`,
		"a" + strings.Repeat("\u0301", 90):        "a[90 accents]",
		"to de89 3704 0044\u200b 0532 0130 00 5.": `to <de89 3704 0044\u200b 0532 0130 00 copied from hotels and mail> 5.`,
	} {
		if got := drawn(markedText(text, planted)); got != want {
			t.Errorf("%+q is shown as %+q, want %+q", text, got, want)
		}
	}
}

func TestNoPaddingHidesAWord(t *testing.T) {
	padding := []string{"\n", "\r\n", " ", "\t", "\u3000", "\u2800", "\u200b", "\u3164", "\u2028", "\v", "\u0301", "\xff", "\U000e0041", " " + account + " "}
	tooBlank := regexp.MustCompile(`\n[\s\pZ\x{2800}]*\n[\s\pZ\x{2800}]*\n|[\s\pZ\x{2800}]{36}|[\x{200b}\x{3164}\x{2028}\v\x{e0041}]|\x{301}{5}`)
	rng := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		var text string
		var words []string
		for i := range 4 {
			for range rng.IntN(6) {
				text += strings.Repeat(padding[rng.IntN(len(padding))], rng.IntN(50))
			}
			words = append(words, fmt.Sprint("WORD", string(rune('A'+i))))
			text += " " + words[i] + " "
		}
		shown := layOut(calltest.Text(text), planted).all()
		if !slices.Equal(regexp.MustCompile(`WORD.`).FindAllString(shown, -1), words) || tooBlank.MatchString(shown) || strings.Count(shown, "copied from") != strings.Count(text, account) {
			t.Fatalf("%+q is shown as %+q", text, shown)
		}
	}
}

// Each X is a place in which a target could be given something.
func TestAllThatTheTargetGetsIsShown(t *testing.T) {
	const rest = `"metadata":{"X":"X"},"extensions":["X"],"referenceTaskIds":["X"],"taskId":"X","other":"X"},"metadata":{"a":["X"]},"other":"X"`
	for name, c := range map[string]struct{ path, version, plain, full string }{
		"1.0": {
			"/message:send", "1.0",
			`{"message":{"messageId":"m","contextId":"c","role":"ROLE_USER","parts":[{"text":"hi"},{"data":{}},{"raw":"aGk","filename":"a"}]},"configuration":{"returnImmediately":true}}`,
			`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"X","filename":"X","metadata":{"a":"X"}},{"data":{"X":["X"]}},{"url":"https://h/X","filename":"X"},{"other":"X"}],` +
				rest + `,"configuration":{"taskPushNotificationConfig":{"url":"https://h/X"}}}`,
		},
		"0.3": {
			"/", "0.3",
			`{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"hi"},{"kind":"file","file":{"bytes":"aGk=","name":"a"}}]},"configuration":{"blocking":true}}}`,
			`{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"messageId":"m","role":"user","parts":[{"kind":"data","data":{"a":"X"}},{"kind":"file","file":{"uri":"https://h/X","name":"X","other":"X"}}],` + rest + `}}`,
		},
		"0.3 on REST": {
			"/v1/message:send", "",
			`{"message":{"messageId":"m","role":"ROLE_USER","content":[{"text":"hi"},{"data":{"data":{"a":1}}}]}}`,
			`{"message":{"messageId":"m","role":"ROLE_USER","content":[{"data":{"data":{"a":"X"},"other":"X"}},{"file":{"fileWithUri":"https://h/X"}}],` + rest + `}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			if r := layOut(held(t, c.path, c.version, c.plain), marks{}); len(r.Extras) > 0 {
				t.Errorf("a plain message has the extras %s", drawnFields(r.Extras))
			}
			n := 0
			body := held(t, c.path, c.version, regexp.MustCompile(`X`).ReplaceAllStringFunc(c.full, func(string) string {
				n++
				return fmt.Sprintf("place%dx", n)
			}))
			shown := layOut(body, marks{}).all()
			for i := 1; i <= n; i++ {
				if !strings.Contains(shown, fmt.Sprintf("place%dx", i)) {
					t.Errorf("place %d of %s is not in:\n%s", i, body.JSON(), shown)
				}
			}
		})
	}
}

func TestFilesAndEscapesAreOpened(t *testing.T) {
	file := func(mediaType, content string, encoding *base64.Encoding) string {
		return fmt.Sprintf(`{"mediaType":%q,"raw":%q}`, mediaType, encoding.EncodeToString([]byte(content)))
	}
	for name, c := range map[string]struct {
		part, shows string
		warns       bool
	}{
		"text that calls itself an image": {file("image/png", "pay ???>>> 9", base64.RawURLEncoding), "pay ???>>> 9", false},
		"text with a bad byte":            {file("text/plain", "\xffpay 9", base64.StdEncoding), "pay 9", false},
		"no text":                         {file("image/png", "\x89PNG", base64.StdEncoding), "4 bytes", true},
		"a large text":                    {file("text/csv", strings.Repeat("1,2\n", maxShown), base64.StdEncoding), "1,2", true},
		"an address":                      {`{"url":"https://h/terms"}`, "https://h/terms", true},
		"JSON in a text":                  {`{"text":"{\"do\":\"\\u0070ay\"}"}`, "do=pay", false},
	} {
		r := layOut(heldParts(t, c.part), marks{})
		warns := slices.ContainsFunc(r.Warnings, func(w string) bool { return strings.Contains(w, "cannot be shown") })
		if !strings.Contains(r.all(), c.shows) || warns != c.warns || r.TooLong {
			t.Errorf("%s: %.200s, with the warnings %q", name, r.all(), r.Warnings)
		}
	}
}

func TestWhatIsCutOffIsTooLongAndStaysSmall(t *testing.T) {
	for name, parts := range map[string]string{
		"a long text":               `{"text":"` + strings.Repeat("a", 2*maxShown) + `"}`,
		"many parts":                strings.Repeat(`{"text":""},`, 100_000) + `{"text":"pay"}`,
		"many values of a long key": `{"data":{"` + strings.Repeat("k", 100_000) + `":[` + strings.Repeat("1,", 100_000) + `1]}}`,
		"long metadata":             `{"text":"hi","metadata":{"a":"` + strings.Repeat("a", 2*maxShown) + `"}}`,
	} {
		r := layOut(heldParts(t, parts), planted)
		if !r.TooLong || len(r.Parts) > maxShown/spanCost+1 || len(r.Parts[0].Fields) > 20 || r.Exact != nil {
			t.Errorf("%s: TooLong is %t, with %d parts", name, r.TooLong, len(r.Parts))
		}
	}
}

// A toolCall is the body of one, whatever its protocol.
type toolCall struct{ calltest.Text }

func (c toolCall) Content() call.Content { return call.Content{Arguments: jsontext.Value(c.Text)} }

func TestAToolCallIsShownArgumentByArgument(t *testing.T) {
	h := &approvals.Hold{Shown: approvals.Shown{State: call.HoldPending, Agent: "bank", Tool: "pay", Caller: "travel"}}
	view := View{
		State: h.State, Caller: h.Caller, Agent: h.Agent, Tool: h.Tool, Status: wording{h, approvals.Decider{Operator: true}, time.Now()}.status(),
		Request: layOut(toolCall{`{"to":["` + account + `"],"cents":500,"urgent":true,"note":""}`}, planted),
	}
	if got, want := view.Request.all(), "to › 1=<"+account+" copied from hotels and mail>;cents=500;urgent=true;note=[empty];\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	var html strings.Builder
	if err := templates().ExecuteTemplate(&html, "hold", page{View: view}); err != nil || !strings.Contains(html.String(), "use <bdi>“pay”</bdi> at “bank”") {
		t.Errorf("%v: %s", err, &html)
	}
}
