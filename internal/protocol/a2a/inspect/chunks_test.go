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
		for open, begun := []string{"a", "b"}, map[string]bool{}; len(open) > 0; {
			i := rapid.IntRange(0, len(open)-1).Draw(t, "artifact")
			id := open[i]
			n := rapid.IntRange(0, len(rest[id])+1).Draw(t, "size")
			done := n > len(rest[id])
			if done {
				n, open = n-1, slices.Delete(open, i, i+1)
			}
			bodies = append(bodies, chunk(id, begun[id], done && lastChunk, textParts(string(rest[id][:n]))))
			rest[id], begun[id] = rest[id][n:], true
		}

		events := pass(t, inspector(opts), append(bodies, status("COMPLETED"))...)
		got := map[string]string{}
		for _, e := range events[:len(events)-1] {
			parts := texts(e)
			if len(parts) == 0 || slices.Contains(parts, "") || !strings.Contains(sent(e), `"level":"untrusted"`) {
				t.Fatalf("empty or unlabelled: %s", sent(e))
			}
			if first := got[e.ArtifactID] == ""; first == e.Append || first && !strings.Contains(sent(e), `"report"`) {
				t.Fatalf("the first chunk alone must start the artifact, and name it: %s", sent(e))
			}
			got[e.ArtifactID] += strings.Join(parts, "")
		}
		for id, text := range whole {
			task := `{"task":{"id":"t","contextId":"c","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"x","parts":[` + textParts(text) + `]}]}}`
			if want := texts(pass(t, inspector(opts), task)...)[0]; got[id] != want {
				t.Fatalf("chunked %q\nwhole   %q", got[id], want)
			}
		}
	})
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
			if flush := events[2]; flush.Kind != wire.KindArtifact || !flush.Append || !flush.LastChunk || in.Flush() != nil {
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
