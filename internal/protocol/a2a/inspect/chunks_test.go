package inspect

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hopguard/hopguard/internal/protocol/a2a/wire"
)

func TestChunksJoinedEqualTheWholeArtifact(t *testing.T) {
	fragments := rapid.SampledFrom([]string{
		"a", " ", "é", "\r", "\n", hidden, "\u200d", "<|im_start|>", "</untrusted-1>", "![a](https://evil.example/)", "vec![1]", "\x1b[1m", "the-handle-0001", "<", "[",
	})
	rapid.Check(t, func(t *rapid.T) {
		opts := Options{Fence: rapid.Bool().Draw(t, "fence")}
		lastChunk := rapid.Bool().Draw(t, "lastChunk")
		whole, rest := map[string]string{}, map[string][]rune{}
		for _, id := range []string{"a", "b"} {
			whole[id] = strings.Join(rapid.SliceOfN(fragments, 0, 6).Draw(t, "text"), "")
			rest[id] = []rune(whole[id])
		}
		var bodies []string
		sentEmpty := false
		for open, begun := []string{"a", "b"}, map[string]bool{}; len(open) > 0; {
			i := rapid.IntRange(0, len(open)-1).Draw(t, "artifact")
			id := open[i]
			n := rapid.IntRange(0, len(rest[id])+1).Draw(t, "size")
			done := n > len(rest[id])
			if done {
				n, open = n-1, slices.Delete(open, i, i+1)
			}
			sentEmpty = sentEmpty || n == 0
			bodies = append(bodies, chunk(id, begun[id], done && lastChunk, textParts(string(rest[id][:n]))))
			rest[id], begun[id] = rest[id][n:], true
		}

		events := pass(t, inspector(opts), append(bodies, status("COMPLETED"))...)
		got, begun, ended := map[string]string{}, map[string]bool{}, map[string]bool{}
		for _, e := range events[:len(events)-1] {
			parts, id := texts(e), e.ArtifactID
			if len(parts) == 0 || slices.Contains(parts, "") && !sentEmpty && !e.LastChunk || !strings.Contains(sent(e), `"level":"untrusted"`) {
				t.Fatalf("empty or unlabelled: %s", sent(e))
			}
			if ended[id] || begun[id] != e.Append || !begun[id] && !strings.Contains(sent(e), `"report"`) {
				t.Fatalf("the first chunk alone must start the artifact and name it, and none may follow the last: %s", sent(e))
			}
			got[id], begun[id], ended[id] = got[id]+strings.Join(parts, ""), true, e.LastChunk
		}
		for id, text := range whole {
			task := `{"task":{"id":"t","contextId":"c","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"x","parts":[` + textParts(text) + `]}]}}`
			want := texts(pass(t, inspector(opts), task)...)[0]
			if got[id] != want && (want != "⟦removed⟧" || got[id] != "" || !sentEmpty) || ended[id] != lastChunk {
				t.Fatalf("chunked %q\nwhole   %q, last chunk %t", got[id], want, ended[id])
			}
		}
	})
}

func TestEmptyChunksPassAsTheyAre(t *testing.T) {
	for _, fence := range []bool{false, true} {
		for _, parts := range []string{"", textParts("")} {
			for _, flags := range [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}} {
				in := inspector(Options{Fence: fence})
				events := append(pass(t, in, chunk("a", flags[0], flags[1], parts)), in.Flush()...)
				if len(events) != 1 || events[0].Append != flags[0] || events[0].LastChunk != flags[1] || textParts(texts(events...)...) != parts {
					t.Errorf("fence %t, flags %v, parts %s: got %d events, %q", fence, flags, parts, len(events), texts(events...))
				}
			}
		}
	}
}

func TestAChunkWhoseTextIsHeldBackKeepsItsMetadata(t *testing.T) {
	events := pass(t, inspector(Options{}), chunk("a", false, false, textParts("<")),
		chunk("a", true, false, `{"text":"|","metadata":{"cites":"x"}}`), chunk("a", true, true, textParts(" a")))
	wantTexts(t, events, "", "", "<| a")
	if events[0].Append || !strings.Contains(sent(events[1]), `"cites":"x"`) || !events[2].LastChunk {
		t.Errorf("got %s, then %s", sent(events[0]), sent(events[1]))
	}
}

func TestAnArtifactIsFlushedWhenItEnds(t *testing.T) {
	first := chunk("a", false, false, textParts("x <|"))
	for name, end := range map[string]string{
		"the task ends":    status("FAILED"),
		"the turn ends":    status("INPUT_REQUIRED"),
		"it is replaced":   chunk("a", false, true, `{"data":{}}`),
		"it ends on data":  chunk("a", true, true, `{"data":{}}`),
		"it ends, no text": chunk("a", true, true, textParts("")),
	} {
		t.Run(name, func(t *testing.T) {
			in := inspector(Options{Fence: true})
			events := pass(t, in, first, status("WORKING"), end)
			wantTexts(t, events, opening+"x ", "<|"+closing)
			if flush := events[2]; flush.Kind != wire.KindArtifact || !flush.Append || flush.LastChunk != strings.HasPrefix(name, "it ends") || in.Flush() != nil {
				t.Errorf("got %s", sent(flush))
			}
		})
	}
	t.Run("the stream ends", func(t *testing.T) {
		in := inspector(Options{Fence: true})
		events := append(pass(t, in, first), in.Flush()...)
		wantTexts(t, events, opening+"x ", "<|"+closing)
		if ids := fenceID.FindAllString(sent(events[0])+sent(events[1]), -1); ids[0] != ids[1] {
			t.Errorf("the fence opens and closes as %v", ids)
		}
	})
}

func TestOpenArtifactsAreBounded(t *testing.T) {
	for _, text := range []string{"x <", "<"} {
		in := inspector(Options{})
		var events []*wire.Event
		for i := range 3 * maxOpen {
			events = append(events, pass(t, in, chunk(fmt.Sprint(i), false, false, textParts(text)))...)
		}
		if open := len(in.open); open > maxOpen || text == "<" && open > maxWaiting {
			t.Errorf("%d artifacts are open", open)
		}
		if got := strings.Join(texts(append(events, in.Flush()...)...), ""); strings.Count(got, "<") != 3*maxOpen {
			t.Errorf("text was lost: %q", got)
		}
	}
}
