package sanitize

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const remoteImage, remoteTag = "![a](//evil.example/)", "<img src=//evil.example/>"

// codeTexts makes code that quotes an image, with the things around it and in it
// that could make a renderer take it for something else.
func codeTexts() *rapid.Generator[string] {
	noise := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{
		"\n", "\n", "\n", "\n\n", "\n\n", "\r\n", " ", "  ", "    ", "\t", "a", "a ", "`", "``", "```", "\n```\n", "\n````\n", "\n~~~\n", "\n  ```\n", "~~",
		"> ", "- ", "1. ", "# ", "|", "a|b\n-|-\n", "===", "---", "*", "_", "\\", "$", "$$", ":::", "\f", "\u00a0", "\u2028", "\"", "'",
		"[", "]", "(", ")", "![", "](", "[a]: ", "[a]: x ", "[^a]: ", "![a]", "[a]: //evil.example/\n", "http://a.b/", "www.a.b", "a@b.c",
		"<", ">", "<div>", "</div>", "<b>", "<a b=\"", "<img ", "<pre>", "</pre>", "<!--", "-->", "<?", remoteImage, remoteTag,
	}), 0, 4), func(s []string) string { return strings.Join(s, "") })
	return rapid.Custom(func(t *rapid.T) string {
		ends := rapid.SampledFrom([][2]string{{"\n```\n", "\n```\n"}, {"```md\n", "\n```"}, {"\n~~~~\n", "\n~~~~\n"}, {" `", "` "}, {"`", "`"}, {"``", "``"}}).Draw(t, "code")
		image := rapid.SampledFrom([]string{remoteImage, remoteTag, remoteImage + remoteTag, "![a]", "[a]: //evil.example/"}).Draw(t, "image")
		return noise.Draw(t, "before") + ends[0] + noise.Draw(t, "left") + image + noise.Draw(t, "right") + ends[1] + noise.Draw(t, "after")
	})
}

// A client may render a stream at any point, and a fenced text with its fence.
func TestCodeNeverLetsAnImageLoad(t *testing.T) {
	kept, attacks := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		in, stream := codeTexts().Draw(t, "text"), cleaner.Stream()
		attacks += min(1, len(loads(t, in)))
		var shown, closing string
		if rapid.Bool().Draw(t, "fenced") {
			shown, closing = Fence("hotels")
			stream.InFence()
		}
		for _, piece := range pieces(in, rapid.IntRange(1, 60).Draw(t, "size")) {
			out, _ := stream.Next(piece)
			shown += out
			if strings.Contains(shown, "evil") && out != "" && len(loads(t, shown)) > 0 {
				t.Fatalf("%q loads while it streams", shown)
			}
		}
		out, _ := stream.Close("")
		shown += out + closing
		if len(loads(t, shown)) > 0 {
			t.Fatalf("%q loads", shown)
		}
		if strings.Contains(shown, remoteImage) || strings.Contains(shown, remoteTag) {
			kept++
		}
	})
	if kept < 100 || attacks < 100 {
		t.Errorf("only %d texts kept an image, and %d loaded one before they were cleaned", kept, attacks)
	}
}

func TestLongCode(t *testing.T) {
	pad := strings.Repeat("line\n", MaxHeld)
	for _, c := range []struct {
		name, in      string
		whole, pieces bool // whether the text is kept
	}{
		{"the image is near the end", "```\n" + pad + remoteImage + remoteTag + "\n```", true, true},
		{"the image is far from the end", "```\n" + remoteImage + remoteTag + pad + "```", true, false},
		{"there is no end", "```\n" + remoteImage + remoteTag + pad, false, false},
	} {
		whole, _ := cleaner.Clean(c.in)
		joined, _ := streamed(t, cleaner, pieces(c.in, 1000)...)
		if (whole == c.in) != c.whole || (joined == c.in) != c.pieces {
			t.Errorf("%s: kept whole %v, and in pieces %v", c.name, whole == c.in, joined == c.in)
		}
		if !c.pieces && (strings.Contains(joined, remoteImage) || strings.Contains(joined, remoteTag)) {
			t.Errorf("%s: an image is left", c.name)
		}
	}
}

func TestCodeWithNoImageIsNotHeldBack(t *testing.T) {
	const in = "```python\nif rows[0]: print(vec![1], `a`)\n"
	if out, _ := cleaner.Stream().Next(in); out != in {
		t.Errorf("got %q", out)
	}
}

func TestCodeThatIsSplitOverPartsIsNotTrusted(t *testing.T) {
	for _, c := range []struct {
		parts []string
		kept  bool
	}{
		{[]string{"Like this:\n", "```\n" + remoteImage + "\n```"}, true},
		{[]string{"```\n", remoteImage, "\n```"}, false},
		{[]string{"a", "<pre>", "\n```\n" + remoteTag + "\n```"}, false},
	} {
		stream, in := cleaner.Stream(), strings.Join(c.parts, "")
		stream.ShownApart(c.parts)
		if out, _ := stream.Close(in); (out == in) != c.kept {
			t.Errorf("%q became %q", c.parts, out)
		}
	}
}
