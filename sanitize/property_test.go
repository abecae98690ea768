package sanitize

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	goldmarkhtml "github.com/yuin/goldmark/renderer/html"
	"golang.org/x/net/html"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults that the command line overrides; -rapid.seed=0 is random.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "3000")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

var (
	imageFragments = []string{
		"!", "[", "]", "(", ")", "![", "](", "]:", "![a]", "[a]: ", "[A]", "a", " ", "\n", "\n\n", "> ", "`", "\\", "<", ">",
		"<img ", "<img", " src=", "src", " srcset=", " a=", "=", `"`, "'", "/", ",", "<!--", "-->", "<div>",
		"https://evil.example/", "//evil.example/", "https://cdn.example.com/", "](//evil.example/)", " src=//evil.example/>", "\f", "\x1f",
	}
	fragments = append([]string{
		"\x1b", "\x1b[", "\x1b]", "\x1b\\", "\u009b", "\u009d", "\u009c", "\a", "\r", "\x00", "\xff", "\xe2\x80", "1", "m", "é", "葛", "ᠠ",
		"\u200b", "\u200d", "\u200e", "\u00ad", "\u202e", "\ufe0f", "\u180b", "\U000e0100", "\U000e0067", "\U0001f3f4", flags[0],
		"<|", "|>", "|", "＜", "｜", "im_start", "think", "INST", "[|", "user", "untrusted", "</", "-",
		"travel-", "key-1234", "travel-key-1234", "-extra", "open ", "sesame", mintedHeader, ".", "ht", "tps:", "&#", "<image ", "href",
		strings.Repeat(" ", maxImage-5), strings.Repeat("x", maxImage-5), strings.Repeat("0", maxEscape-3), strings.Repeat("y", maxToken-3),
	}, imageFragments...)
)

func texts(from []string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(from), 4, 30), func(s []string) string { return strings.Join(s, "") })
}

func TestCleaningTwiceEqualsCleaningOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := rapid.OneOf(texts(fragments), texts(imageFragments), codeTexts(), rapid.String()).Draw(t, "text")
		once, found := cleaner.Clean(in)
		if twice, _ := cleaner.Clean(once); twice != once {
			t.Fatalf("once  %q\ntwice %q", once, twice)
		}
		if changed := found&^SecretShape != 0; changed != (once != in) {
			t.Fatalf("findings %v for %q", found.Names(), once)
		}
	})
}

func TestChunkingChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := rapid.OneOf(texts(fragments), texts(imageFragments), codeTexts()).Draw(t, "text")
		cuts := rapid.SliceOfN(rapid.IntRange(0, len(in)), 1, 20).Draw(t, "cuts")
		slices.Sort(cuts)
		var chunks []string
		from := 0
		for _, cut := range append(cuts, len(in)) {
			chunks, from = append(chunks, in[from:cut]), cut
		}
		want, found := cleaner.Clean(in)
		if got, f := streamed(t, cleaner, chunks...); got != want || f&^SecretShape != found&^SecretShape {
			t.Fatalf("whole   %q %v\nchunked %q %v", want, found.Names(), got, f.Names())
		}
	})
}

// The renderers are CommonMark and GitHub's dialect, with raw HTML and without.
var renderers = []goldmark.Markdown{
	goldmark.New(goldmark.WithRendererOptions(goldmarkhtml.WithUnsafe())),
	goldmark.New(goldmark.WithRendererOptions(goldmarkhtml.WithUnsafe()), goldmark.WithExtensions(extension.GFM, extension.Footnote)),
	goldmark.New(),
}

// loads renders text as Markdown, and returns the URLs at evil.example that a
// browser would fetch images from. A text with no code is tried as HTML too.
func loads(t interface{ Fatalf(string, ...any) }, text string) []string {
	var pages, urls []string
	for _, renderer := range renderers {
		var page strings.Builder
		if err := renderer.Convert([]byte(text), &page); err != nil {
			t.Fatalf("%v", err)
		}
		pages = append(pages, page.String())
	}
	if !strings.Contains(pages[0], "<code") {
		pages = append(pages, text)
	}
	for _, page := range pages {
		z := html.NewTokenizer(strings.NewReader(page))
		for z.Next() != html.ErrorToken {
			tag := z.Token()
			for _, a := range tag.Attr {
				url := strings.TrimLeftFunc(a.Val, func(r rune) bool { return r <= ' ' })
				if tag.Data == "img" && (a.Key == "src" || a.Key == "srcset") && strings.HasPrefix(strings.TrimPrefix(url, "https:"), "//evil.example") {
					urls = append(urls, url)
				}
			}
		}
	}
	return urls
}

func TestNoRemoteImageSurvivesARealRenderer(t *testing.T) {
	attacks := 0
	rapid.Check(t, func(t *rapid.T) {
		in := texts(imageFragments).Draw(t, "text")
		attacks += min(1, len(loads(t, in)))
		if out, _ := cleaner.Clean(in); len(loads(t, out)) > 0 {
			t.Fatalf("%q still loads %q", out, loads(t, out))
		}
	})
	if attacks < 20 {
		t.Errorf("only %d texts loaded an image before they were cleaned", attacks)
	}
}
