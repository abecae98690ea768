package call_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/call/calltest"
)

func TestAFactThatWasNotLoadedLetsNothingBeCommitted(t *testing.T) {
	loaded, other := calltest.Name("a"), calltest.Name("b")
	for name, read := range map[string]func(*call.Facts){
		"marks": func(f *call.Facts) { f.Names(other, "taint:") },
		"mark":  func(f *call.Facts) { f.Has(other, "ended") },
		"task":  func(f *call.Facts) { f.Task("t1") },
	} {
		f := calltest.Marks{}.Facts(calltest.Noon, loaded)
		f.LoadTasks([]string{"t0"}, nil)
		if f.Has(loaded, "ended") || f.Task("t0") != nil || f.Has(f.Fresh, "ended") || f.Err() != nil {
			t.Fatalf("what was loaded and is empty gave %v", f.Err())
		}
		// Writing to a holder says nothing of what else it has.
		f.Stored([]call.Mark{{Holder: other, Name: "x"}})
		read(f)
		if _, err := f.Unstored(nil); !errors.Is(err, call.ErrNotLoaded) {
			t.Errorf("%s: error = %v", name, err)
		}
	}
}

func TestOnlyNewMarksAreStored(t *testing.T) {
	holder, hour := calltest.Name("a"), calltest.Noon.Add(time.Hour)
	mark := func(name, value string, expires time.Time) call.Mark {
		return call.Mark{Holder: holder, Name: name, Value: []byte(value), Expires: expires}
	}
	store := calltest.Marks{}
	store.Put(mark("same", "v", hour), mark("later", "v", hour), mark("changed", "v", hour))
	f := store.Facts(calltest.Noon, holder)
	wanted := []call.Mark{mark("same", "v", hour), mark("later", "v", hour.Add(time.Second)), mark("changed", "w", hour), mark("new", "", hour)}

	fresh, _ := f.Unstored(slices.Clone(wanted))
	var names []string
	for _, m := range fresh {
		names = append(names, m.Name)
	}
	if want := []string{"later", "changed", "new"}; !slices.Equal(names, want) {
		t.Errorf("stores %q, want %q", names, want)
	}
	// Until the commit has succeeded, they must be offered again.
	if again, _ := f.Unstored(slices.Clone(wanted)); len(again) != 3 {
		t.Errorf("before the commit, %d are left", len(again))
	}
	f.Stored(fresh)
	if again, _ := f.Unstored(wanted); len(again) != 0 {
		t.Errorf("after the commit, %v are left", again)
	}
}

func TestLeavesUnderAHugeName(t *testing.T) {
	value, size := `{"`+strings.Repeat("n", 2<<20)+`":[`+strings.Repeat("1,", 500_000)+`"x",true]}`, 0
	call.Leaves([]byte(value), func(leaf string) bool { size += len(leaf); return true })
	if want := 2<<20 + 500_000 + 1; size != want {
		t.Errorf("%d bytes were yielded, and not %d", size, want)
	}
}
