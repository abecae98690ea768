package jsontree

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

var shallowData = Options{Levels: func(key string) int {
	if key == "data" {
		return 0
	}
	return AllLevels
}}

func mustParse(t *testing.T, src string) *Node {
	t.Helper()
	n, err := Parse([]byte(src), shallowData)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestParseRefusesWhatParsersDisagreeOn(t *testing.T) {
	for src, want := range map[string]error{
		`{"a":1,"\u0061":2}`:     ErrDuplicateKey,
		`{"data":{"a":1,"a":2}}`: ErrDuplicateKey,
		`{} {}`:                  ErrSyntax,
		"\"\xff\"":               ErrSyntax,
		`"\ud800"`:               ErrSyntax,
		`{"data":[[[1]]]}`:       ErrTooLarge,
		"[" + strings.Repeat("0,", MaxNodes) + "0]": ErrTooLarge,
	} {
		if _, err := Parse([]byte(src), Options{Depth: 3, Levels: shallowData.Levels}); !errors.Is(err, want) {
			t.Errorf("%.40s: got %v, want %v", src, err, want)
		}
	}
}

func TestEdits(t *testing.T) {
	n := mustParse(t, `{"a":12345678901234567890,"b":"x\n","list":[1],"data":{"k": 1.0}}`)
	untouched := n.Clone()
	n.Get("b").Wrap("<", "\u2028")
	n.Get("list").Append(n.Take("a"))
	n.Set(String("new \"key\"\n", "v"))
	if err := n.Get("data").Open(); err != nil {
		t.Fatal(err)
	}
	n.Get("data").Get("k").Rename(`"`)
	if got, want := string(n.JSON()), `{"b":"<x\n\u2028","list":[1,12345678901234567890],"data":{"\"":1.0},"new \"key\"\n":"v"}`; got != want {
		t.Errorf("got %s", got)
	}
	if got := string(untouched.Canonical()); got != `{"a":12345678901234567890,"b":"x\n","data":{"k":1.0},"list":[1]}` {
		t.Errorf("the clone became %s", got)
	}
}

func TestRewriteStrings(t *testing.T) {
	scrub := func(s string) string { return strings.ReplaceAll(s, "BAD", "") }
	n := mustParse(t, `{"aBAD":["B\u0041D",1.0],"data":{"b":"xBAD"}}`)
	if err := n.RewriteStrings(scrub); err != nil || string(n.JSON()) != `{"a":["",1.0],"data":{"b":"x"}}` {
		t.Errorf("got %s, %v", n.JSON(), err)
	}
	if err := mustParse(t, `{"to":1,"toBAD":2}`).RewriteStrings(scrub); !errors.Is(err, ErrDuplicateKey) {
		t.Errorf("two keys became one: %v", err)
	}
}

func TestWriteHandlesLargeValues(t *testing.T) {
	n := Object(String("a", strings.Repeat("x", largeValue)), Int("b", 1))
	var out bytes.Buffer
	if err := n.Write(&out, "data: ", "\n\n"); err != nil || out.String() != "data: "+string(n.JSON())+"\n\n" {
		t.Errorf("got %.40s, %v", out.String(), err)
	}
}

// FuzzParse holds the tree to jsontext's own idea of what is valid and what it means.
func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"a\"":[1e5,null,"\ud83d\ude00\n",{"data":[` + "\n" + `]}]}`))
	f.Fuzz(func(t *testing.T, src []byte) {
		n, err := Parse(src, shallowData)
		src = bytes.TrimPrefix(src, byteOrderMark)
		want, invalid := jsontext.AppendFormat(nil, src, jsontext.ReorderRawObjects(true))
		if (invalid == nil) != (err == nil) {
			t.Fatalf("jsontext says %v, and Parse %v", invalid, err)
		}
		if err == nil && (!bytes.Equal(n.Canonical(), want) || bytes.ContainsAny(n.JSON(), "\r\n")) {
			t.Fatalf("got %s", n.JSON())
		}
	})
}
