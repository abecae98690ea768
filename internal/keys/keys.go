// Package keys keeps hopguard's own keys in the store, and builds the token
// verifier and the exchangers that a configuration describes.
package keys

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/tokens"
)

const (
	docKind = "keys"
	docKey  = "keyring"

	watchEvery = 500 * time.Millisecond
)

// Keys is the keyring that all the processes on one store share.
type Keys struct {
	*tokens.Keyring
	store *store.Store
}

// Open reads the keys, and makes them on first use.
func Open(ctx context.Context, st *store.Store) (*Keys, error) {
	secrets, _, err := read(ctx, st)
	if errors.Is(err, store.ErrNotFound) {
		secrets, err = create(ctx, st)
	}
	if err != nil {
		return nil, fmt.Errorf("open hopguard's keys: %w", err)
	}
	ring, err := tokens.NewKeyring(secrets)
	if err != nil {
		return nil, fmt.Errorf("open hopguard's keys: %w", err)
	}
	return &Keys{ring, st}, nil
}

func create(ctx context.Context, st *store.Store) (tokens.Secrets, error) {
	secrets, err := tokens.NewSecrets()
	if err == nil {
		err = write(ctx, st, secrets, 0)
	}
	if errors.Is(err, store.ErrConflict) { // another replica was first
		secrets, _, err = read(ctx, st)
	}
	return secrets, err
}

// Rotate has the next key sign from now on, and records who said so.
func (k *Keys) Rotate(ctx context.Context, by string) error {
	for {
		secrets, version, err := read(ctx, k.store)
		if err != nil {
			return err
		}
		if secrets, err = secrets.Rotate(); err != nil {
			return err
		}
		now := time.Now()
		id := audit.NewID(now)
		err = write(ctx, k.store, secrets, version, &audit.Record{
			Call: id, Chain: id, Time: now, Operation: "RotateKeys", Decision: audit.Allow, DecidedBy: by,
		})
		if err == nil {
			return k.Load(secrets)
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// Watch takes up other processes' rotations until ctx ends.
func (k *Keys) Watch(ctx context.Context) {
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	var loaded int64
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		// While the store is down the old keys stay, and no call gets far enough
		// to be signed for.
		if secrets, version, err := read(ctx, k.store); err == nil && version != loaded && k.Load(secrets) == nil {
			loaded = version
		}
	}
}

func read(ctx context.Context, st *store.Store) (secrets tokens.Secrets, version int64, err error) {
	doc, err := st.Get(ctx, docKind, docKey)
	if err == nil {
		err = json.Unmarshal(doc.Value, &secrets)
	}
	return secrets, doc.Version, err
}

func write(ctx context.Context, st *store.Store, secrets tokens.Secrets, version int64, records ...*audit.Record) error {
	value, err := json.Marshal(secrets)
	if err != nil {
		return err
	}
	return st.Put(ctx, store.Doc{Kind: docKind, Key: docKey, Value: value, Version: version}, records...)
}
