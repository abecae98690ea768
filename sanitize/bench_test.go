package sanitize

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

const (
	prose = "Two rooms are free at the Grand from 12 May (breakfast included), for 140 EUR a night.\nSee https://example.com/rooms, or ask the desk! "
	mixed = "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645 一部屋空いています。 दो कमरे खाली हैं। Две комнаты свободны. \u0d05\u0d35\u0d28\u0d4d\u200d \U0001F469\u200d\U0001F4BB Two rooms. "
	code  = "fn main() { let v: Vec<u8> = vec![1, 2]; if v[0] < v[1] { println!(\"<p>{}</p>\", v[0]); } }\n"
)

func fill(unit string, size int) string { return strings.Repeat(unit, size/len(unit)+1) }

// shuffled is fill with the words in an order that no branch predictor learns.
func shuffled(unit string, size int) string {
	words := strings.SplitAfter(fill(unit, size), " ")
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(words), func(i, j int) { words[i], words[j] = words[j], words[i] })
	return strings.Join(words, "")
}

func benchClean(b *testing.B, name string, c *Cleaner, text string) {
	b.Run(name, func(b *testing.B) {
		b.SetBytes(int64(len(text)))
		b.ReportAllocs()
		for b.Loop() {
			c.Clean(text)
		}
	})
}

func BenchmarkClean(b *testing.B) {
	secrets := make([]string, 1000)
	for i := range secrets {
		secrets[i] = fmt.Sprintf("agent-key-%08x", i*2654435761)
	}
	c := New(Options{Secrets: secrets[:3]}).With("Jq1mV0bX7cR2tY9uK4hN6w")
	benchClean(b, "word", c, "completed")
	benchClean(b, "id", c, "0199c3a4-7b1e-7c52-9d0f-3e8a5b6c4d21")
	benchClean(b, "ascii/200B", c, fill(prose, 200)[:200])
	benchClean(b, "ascii/1KB", c, fill(prose, 1<<10))
	benchClean(b, "ascii/1MB", c, fill(prose, 1<<20))
	benchClean(b, "ascii/1MB/1000secrets", New(Options{Secrets: secrets}), fill(prose, 1<<20))
	benchClean(b, "shuffled/1MB", c, shuffled(prose, 1<<20))
	benchClean(b, "mixed/1MB", c, fill(mixed, 1<<20))
	benchClean(b, "code/1MB", c, fill(code, 1<<20))
}

func BenchmarkCorpus(b *testing.B) {
	var all strings.Builder
	for _, text := range corpus(b, "*.txt") {
		all.WriteString(text)
	}
	benchClean(b, "all", cleaner, all.String())
}

// Cleaning is linear if each input has the same MB/s at both sizes.
func BenchmarkHostile(b *testing.B) {
	for _, in := range [][2]string{
		{"angles", "<"}, {"bars", "<|aaaaaaaa"}, {"brackets", "["}, {"images", "!["}, {"labels", "![é]"}, {"urls", "![]( "},
		{"tags", "<img "}, {"attributes", "<img src= "}, {"escapes", "\x1b]"}, {"strings", "\u009d"}, {"joiners", "\u200d"},
		{"hidden", "\U000e0041"}, {"secrets", "travel-key-123"}, {"minted", mintedHeader + " "}, {"bangs", "!"},
		{"spans", "`![](//a)` "}, {"blocks", "```\n<img src=//a>![](//a)\n```\n"},
	} {
		benchClean(b, in[0]+"/100KB", cleaner, fill(in[1], 100<<10))
		benchClean(b, in[0]+"/10MB", cleaner, fill(in[1], 10<<20))
	}
}

func BenchmarkStreamedWord(b *testing.B) {
	stream := cleaner.Stream()
	for b.Loop() {
		stream.Next("rooms are ")
	}
}

func BenchmarkValues(b *testing.B) {
	for _, in := range [][2]string{
		{"word", "completed"}, {"id", "0199c3a4-7b1e-7c52-9d0f-3e8a5b6c4d21"}, {"ascii/1KB", fill(prose, 1<<10)},
		{"shuffled/1MB", shuffled(prose, 1<<20)}, {"accented/1MB", shuffled(prose+"café ", 1<<20)}, {"mixed/1MB", fill(mixed, 1<<20)},
	} {
		b.Run(in[0], func(b *testing.B) {
			b.SetBytes(int64(len(in[1])))
			for b.Loop() {
				Values(in[1], func(string, string) {})
			}
		})
	}
}
