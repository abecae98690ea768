package sanitize

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestOnlyRedactingFindsAllAndTakesOutOnlySecrets(t *testing.T) {
	const secret, callSecret = "s3cret-of-the-file", "k3y-of-this-call"
	whole := New(Options{Secrets: []string{secret}, Key: []byte("key")}).With(callSecret)
	only := whole.OnlyRedacting()
	words := []string{"plain ", secret, callSecret, "\u200b", "<|im_start|>", "![x](https://evil.example/x.png)", "\r\n", "<", "é"}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var text, got string
		var found Findings
		stream := only.Stream()
		for range rng.IntN(8) {
			text += words[rng.IntN(len(words))]
		}
		for rest := []rune(text); len(rest) > 0; {
			n := 1 + rng.IntN(len(rest))
			piece, f := stream.Next(string(rest[:n]))
			got, found, rest = got+piece, found|f, rest[n:]
		}
		last, f := stream.Close("")
		want := strings.NewReplacer(secret, Redacted, callSecret, Redacted).Replace(text)
		if _, wantFound := whole.Clean(text); got+last != want || found|f != wantFound {
			t.Fatalf("%q became %q, with %v", text, got+last, (found | f).Names())
		}
	}
	opening, closing := whole.Fence("hotels")
	if got, _ := only.Clean(opening + "relayed" + closing); got != "relayed" {
		t.Errorf("a relayed fence became %q", got)
	}
}
