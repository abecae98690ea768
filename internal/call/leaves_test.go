package call

import (
	"slices"
	"testing"
)

func TestLeavesAreWhatATargetReads(t *testing.T) {
	const value = ` {"to": ["\u0065ve@x.example", "", -1.50e3, true, null], "a\"\\": {"é": "plain"}} `
	var got []string
	whole := Leaves([]byte(value), func(leaf string) bool { got = append(got, leaf); return true })
	if want := []string{"to", "eve@x.example", "", "-1.50e3", `a"\`, "é", "plain"}; !whole || !slices.Equal(got, want) {
		t.Errorf("got %q, %t", got, whole)
	}
	if Leaves([]byte(value), func(leaf string) bool { return leaf != "é" }) {
		t.Error("it went on after it was told to stop")
	}
}
