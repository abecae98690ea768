package termtext

import "testing"

func TestSafe(t *testing.T) {
	for in, want := range map[string]string{
		"Zoë 日本語 שלום 🙂":           "Zoë 日本語 שלום 🙂",
		"\x1b[2Jgone\r":            `\u001b[2Jgone\u000d`,
		"a\nb\tc":                  `a\nb\tc`,
		"pay\u202eevil\u200b":      `pay\u202eevil\u200b`,
		"hi\U000E0041\ufe0f\u3164": `hi\U000e0041\ufe0f\u3164`,
		"\x9b\u009b\u2028":         `\x9b\u009b\u2028`,
	} {
		if got := Safe(in); got != want {
			t.Errorf("Safe(%q) = %s, want %s", in, got, want)
		}
	}
	if got, want := Lines("a\x07\nb"), "a\\u0007\nb"; got != want {
		t.Errorf("Lines = %q, want %q", got, want)
	}
}

func TestJSON(t *testing.T) {
	if got, want := JSON([]byte(`{"a":"\u0070ay`+"\u202e"+`","n":12345678901234567890}`)), "{\n  \"a\": \"pay\\u202e\",\n  \"n\": 12345678901234567890\n}"; got != want {
		t.Errorf("got %s", got)
	}
}
