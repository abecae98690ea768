package server

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"strings"

	"github.com/caddyserver/certmagic"

	"github.com/hopguard/hopguard/internal/store"
)

const certKind = "acme"

// certStorage keeps certmagic's keys, certificates and challenges in the store,
// where they are encrypted and every replica finds them.
type certStorage struct {
	certmagic.Locker
	store *store.Store
}

func newCertStorage(st *store.Store, log *slog.Logger) *certStorage {
	return &certStorage{Locker: newLocker(st, log, lockLife), store: st}
}

func (c *certStorage) Store(ctx context.Context, key string, value []byte) error {
	for {
		old, err := c.store.Get(ctx, certKind, key)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		err = c.store.Put(ctx, store.Doc{Kind: certKind, Key: key, Value: value, Version: old.Version})
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func (c *certStorage) Load(ctx context.Context, key string) ([]byte, error) {
	doc, err := c.store.Get(ctx, certKind, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fs.ErrNotExist
	}
	return doc.Value, err
}

// under returns key, if it is stored, and the keys in the folder of that name.
func (c *certStorage) under(ctx context.Context, key string) (keys []string, err error) {
	docs, err := c.store.Docs(ctx, store.DocFilter{Kind: certKind, Prefix: key, KeysOnly: true})
	if err != nil {
		return nil, err
	}
	for _, doc := range docs {
		if doc.Key == key || strings.HasPrefix(doc.Key, key+"/") {
			keys = append(keys, doc.Key)
		}
	}
	if len(keys) == 0 {
		return nil, fs.ErrNotExist
	}
	return keys, nil
}

func (c *certStorage) Delete(ctx context.Context, key string) error {
	keys, err := c.under(ctx, key)
	for _, key := range keys {
		err = errors.Join(err, c.store.Delete(ctx, certKind, key))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (c *certStorage) Exists(ctx context.Context, key string) bool {
	_, err := c.under(ctx, key)
	return err == nil
}

func (c *certStorage) List(ctx context.Context, folder string, recursive bool) ([]string, error) {
	keys, err := c.under(ctx, folder)
	if !recursive {
		for i, key := range keys {
			child, _, _ := strings.Cut(strings.TrimPrefix(key, folder+"/"), "/")
			keys[i] = folder + "/" + child
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}

func (c *certStorage) Stat(ctx context.Context, key string) (certmagic.KeyInfo, error) {
	keys, err := c.under(ctx, key)
	return certmagic.KeyInfo{Key: key, IsTerminal: slices.Contains(keys, key)}, err
}
