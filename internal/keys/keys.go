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
	return k.replace(ctx, tokens.Secrets.Rotate, audit.Record{DecidedBy: by})
}

// Withdraw replaces every signing key, and records who said so. It returns once
// running proxies have had time to stop accepting the old keys' tokens.
func (k *Keys) Withdraw(ctx context.Context, by string) error {
	if err := k.replace(ctx, tokens.Secrets.Withdraw, audit.Record{DecidedBy: by, Detail: "all earlier keys were withdrawn"}); err != nil {
		return err
	}
	time.Sleep(2 * watchEvery)
	return nil
}

// replace stores what change makes of the keys, together with the record. It
// starts again if another process changed them meanwhile.
func (k *Keys) replace(ctx context.Context, change func(tokens.Secrets) (tokens.Secrets, error), record audit.Record) error {
	for {
		old, version, err := read(ctx, k.store)
		if err != nil {
			return err
		}
		secrets, err := change(old)
		if err != nil {
			return err
		}
		record.Time = time.Now()
		id := audit.NewID(record.Time)
		record.Call, record.Chain, record.Kind, record.Operation, record.Decision = id, id, audit.KindAction, "RotateKeys", audit.Allow
		err = write(ctx, k.store, secrets, version, &record)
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
		// While the store is down the old keys stay in use. That is safe, since no
		// call is forwarded until it can be recorded.
		secrets, version, err := read(ctx, k.store)
		if err != nil || version == loaded {
			continue
		}
		if k.Load(secrets) == nil {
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
