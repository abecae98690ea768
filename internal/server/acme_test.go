package server

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/store"
)

// replicas returns two views of one store.
func replicas(t *testing.T) (a, b *certStorage) {
	st, err := store.Open(t.Context(), store.Options{Dir: t.TempDir(), Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	return &certStorage{store: st}, &certStorage{store: st}
}

func TestCertStorageIsAFileTree(t *testing.T) {
	a, b := replicas(t)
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

func TestOneReplicaOrdersAtATime(t *testing.T) {
	a, b := replicas(t)
	ctx := t.Context()
	if err := errors.Join(a.Lock(ctx, "order"), b.Unlock(ctx, "order")); err != nil {
		t.Fatal(err)
	}
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if b.Lock(brief, "order") == nil {
		t.Fatal("two replicas hold the lock")
	}
	if err := errors.Join(a.Unlock(ctx, "order"), b.Lock(ctx, "order")); err != nil {
		t.Fatal(err)
	}
}
