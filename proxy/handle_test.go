package proxy

import (
	"reflect"
	"slices"
	"testing"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/hopguard/hopguard/internal/call"
)

func TestHandleOpensOnlyWhole(t *testing.T) {
	sealer, err := chacha20poly1305.NewX(make([]byte, chacha20poly1305.KeySize))
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{sealer: sealer}
	want := &ticket{Agent: "travel", ID: randomKey(), Memory: randomKey(), Subject: randomKey(), Chain: "0123456789abcdef01234567", Above: []call.Key{randomKey(), randomKey()}}
	handle := p.newHandle(want)

	if got := p.openHandle(handle); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for n := range len(handle) {
		if p.openHandle(handle[:n]) != nil {
			t.Errorf("its first %d bytes opened", n)
		}
	}
}

func TestBaggageHidesNoHandle(t *testing.T) {
	handles, others := splitBaggage([]string{"user=1;p, hopguard = a;ttl=1", "HopGuard=b,%68opguard=c,+hopguard=d,broken,%zz=1"})
	if want := []string{"a", "b", "c", "d"}; !slices.Equal(handles, want) {
		t.Errorf("handles %q, want %q", handles, want)
	}
	if want := []string{"user=1;p"}; !slices.Equal(others, want) {
		t.Errorf("others %q, want %q", others, want)
	}
}
