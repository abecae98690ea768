package config

import (
	"strings"
	"testing"
	"time"
)

func TestASlipInKnownTargetsIsAnError(t *testing.T) {
	const send = "send: {targets: {to: email, file: path}, content: [body]}"
	for _, c := range []struct{ known, tools, want string }{
		{"{}", send + `, find: {vouches: {emial: "$.a"}}`, `no target has the kind "emial"`},
		{"{}", send + `, find: {vouches: {email: "$.a["}}`, "write a JSONPath"},
		{"{}", "send: {targets: {to..address: email}}", "is not the path of an argument"},
		{"{}", `send: {targets: {"to[*]": email}}`, "is not the path of an argument"},
		{"{}", "send: {targets: {to: E mail}}", "cannot be a kind"},
		{"{}", "send: {targets: {to.address: email}, content: [to]}", "cover the same argument"},
		{"{}", "send: {side_effects: false, targets: {to: email}}", "lets every call to it pass"},
		{`{email: ["*"]}`, send, "matches everything"},
		{`{email: ["*@*"]}`, send, "matches everything"},
		{`{email: ["*@*.com"]}`, send, "an attacker can register"},
		{`{email: ["*@acme.*"]}`, send, "an attacker can register"},
		{`{url: ["https://*"]}`, send, "matches everything"},
		{`{path: ["/**"]}`, send, "matches everything"},
		{`{path: ["/srv/../**"]}`, send, "matches everything"},
		{`{path: ["/srv/**/a"]}`, send, "goes only at the end"},
	} {
		text := "known: " + c.known + "\nmcp:\n  mail: {url: 'https://mail.internal/mcp', tools: {" + c.tools + "}}\n"
		if _, err := loadIn(t, t.TempDir(), text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%sgives %v, want %q", text, err, c.want)
		}
	}
}

func TestUnconfirmedIsCountedInThePeriodThatIsWritten(t *testing.T) {
	for rate, want := range map[string]struct {
		calls  int
		period time.Duration
	}{"20/h": {20, time.Hour}, "3/m": {3, time.Minute}, "off": {}} {
		cfg := mustLoad(t, t.TempDir(), "limits: {unconfirmed: "+rate+"}\nagents: {a: {url: 'https://a.internal'}}")
		if calls, period := cfg.Limits.UnconfirmedPer(); calls != want.calls || period != want.period {
			t.Errorf("%s is %d in %v", rate, calls, period)
		}
	}
}
