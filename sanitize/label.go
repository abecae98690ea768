package sanitize

import (
	"bytes"
	"crypto/hmac"
	"encoding/hex"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Findings is a set of things that were changed or noticed.
type Findings uint16

// The findings. Those marked "reported" change nothing.
const (
	HiddenText        Findings = 1 << iota // invisible characters removed
	TerminalEscape                         // escape sequences and control characters removed
	ControlToken                           // a chat template's token defused
	FenceLookalike                         // an imitation of the fence defused
	RemoteImage                            // an image from an unlisted host defused
	Credential                             // a credential of hopguard's redacted
	SecretShape                            // reported: text in the shape of a well-known secret
	FrameworkMetadata                      // metadata that a framework would act on dropped
	ForgedLabel                            // a label that hopguard did not write dropped
	ForbiddenURL                           // a file part with a local URL removed
	PrivateURL                             // reported: a file part with a private URL
	ActiveContent                          // bytes that a browser would run retyped or removed
)

var findingNames = [...]string{
	"hidden_text", "terminal_escape", "control_token", "fence_lookalike", "remote_image", "credential",
	"secret_shape", "framework_metadata", "forged_label", "forbidden_url", "private_url", "active_content",
}

// Names returns the findings as labels and records spell them, or nil.
func (f Findings) Names() []string {
	var names []string
	for i, name := range findingNames {
		if f&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// LabelKey is the metadata key under which a part carries its Label.
const LabelKey = "urn:hopguard:trust:v1"

// NoticeLabel is the label of text that hopguard wrote itself.
const NoticeLabel = `{"level":"hopguard"}`

// Label returns the JSON that tells a program where a part came from.
func Label(source string, found Findings) []byte { return labelAt("untrusted", source, found) }

// TrustedLabel is Label for a source that the operator says no outsider can write to.
func TrustedLabel(source string, found Findings) []byte { return labelAt("trusted", source, found) }

func labelAt(level, source string, found Findings) []byte {
	b := append(make([]byte, 0, 64+len(source)), `{"level":"`...)
	b = append(append(b, level...), `","source":`...)
	b = append(quote(b, source), `,"findings":[`...)
	for i, name := range found.Names() {
		if i > 0 {
			b = append(b, ',')
		}
		b = quote(b, name)
	}
	return append(b, "]}"...)
}

// label is a Label, parsed.
type label struct {
	Level    string   `json:"level"`
	Source   string   `json:"source"`
	Findings []string `json:"findings"`
}

// parseLabel reads what Label wrote. It reports false for anything else.
func parseLabel(raw []byte) (source string, found Findings, ok bool) {
	var l label
	if json.Unmarshal(raw, &l, json.RejectUnknownMembers(true)) != nil || l.Level != "untrusted" || l.Source == "" {
		return "", 0, false
	}
	for _, name := range l.Findings {
		i := slices.Index(findingNames[:], name)
		if i < 0 {
			return "", 0, false
		}
		found |= 1 << i
	}
	return l.Source, found, true
}

// JoinLabels returns one label for parts that have the given ones, of which there
// must be at least one. It is untrusted if any of them is, and has all their findings.
func JoinLabels(labels [][]byte) []byte {
	if !slices.ContainsFunc(labels, func(l []byte) bool { return !bytes.Equal(l, labels[0]) }) {
		return labels[0]
	}
	var source string
	var all Findings
	for _, l := range labels {
		if from, found, ok := parseLabel(l); ok {
			source, all = from, all|found
		}
	}
	return Label(source, all)
}

// SealKey is the metadata key under which a text with the NoticeLabel carries its Seal.
const SealKey = "urn:hopguard:seal:v1"

// Seal returns a JSON string by which [Cleaner.Relayed] can tell that hopguard
// wrote exactly this text. It needs Options.Key.
func (c *Cleaner) Seal(text string) []byte {
	return quote(nil, hex.EncodeToString(c.key.sum("notice", []byte(text))[:16]))
}

// Relayed reports whether a label that came from an agent is merely one of
// hopguard's own, which the agent passed on with a text that it got. seal is
// what stood beside it under SealKey, if anything.
//
// This only decides whether the label is reported as forged. It must be replaced
// in either case, since even a real notice can be repeated where it is not true.
// A label that says "untrusted" claims nothing, so its form is proof enough.
func (c *Cleaner) Relayed(label, seal []byte, text string) bool {
	if _, _, ok := parseLabel(label); ok {
		return true
	}
	compact, _ := jsontext.AppendFormat(nil, label) // on an error it is not equal below
	return c.key != nil && string(compact) == NoticeLabel && hmac.Equal(seal, c.Seal(text))
}

func quote(b []byte, s string) []byte {
	b, _ = jsontext.AppendQuote(b, s) // the only error is invalid UTF-8, which it replaces
	return b
}
