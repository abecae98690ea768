package server

import (
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"testing"

	"github.com/hopguard/hopguard/internal/store"
)

var quiet = slog.New(slog.DiscardHandler)

func openStore(t *testing.T) *store.Store {
	st, err := store.Open(t.Context(), store.Options{Dir: t.TempDir(), Log: quiet})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	return st
}

func TestCertStorageIsAFileTree(t *testing.T) {
	st := openStore(t)
	a, b := newCertStorage(st, quiet), newCertStorage(st, quiet)
	ctx := t.Context()
	for _, key := range []string{"certs/x/crt", "certs/x/key", "certs/xy/crt", "certs/x/crt"} {
		if err := a.Store(ctx, key, []byte(key)); err != nil {
			t.Fatal(err)
		}
	}
	if value, err := b.Load(ctx, "certs/x/key"); string(value) != "certs/x/key" {
		t.Errorf("Load gave %q, %v", value, err)
	}
	if keys, err := b.List(ctx, "certs", false); !slices.Equal(keys, []string{"certs/x", "certs/xy"}) {
		t.Errorf("List gave %q, %v", keys, err)
	}
	if info, err := b.Stat(ctx, "certs/x"); err != nil || info.IsTerminal {
		t.Errorf("Stat of a folder gave %+v, %v", info, err)
	}
	if err := b.Delete(ctx, "certs/x"); err != nil || a.Exists(ctx, "certs/x") || !a.Exists(ctx, "certs/xy/crt") {
		t.Errorf("Delete did not take just the one folder: %v", err)
	}
	if _, err := a.Load(ctx, "certs/x/key"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Load of what is gone gave %v", err)
	}
}
