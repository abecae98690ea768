package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/store"
)

// acme keeps a certificate for the public host. It answers TLS-ALPN challenges
// on the public address, so no second port is opened.
func (s *server) acme(ctx context.Context, cfg *config.Config) (_ *tls.Config, obtain func() error, err error) {
	logger := zap.New(zapLog{s.Log.With("from", "acme")})
	host, port, _ := net.SplitHostPort(cfg.Listen) // config has checked it
	issuer := certmagic.ACMEIssuer{
		CA: cfg.TLS.ACME.Directory, Email: cfg.TLS.ACME.Email, Agreed: true,
		DisableHTTPChallenge: true, ListenHost: host, Logger: logger,
	}
	issuer.AltTLSALPNPort, _ = strconv.Atoi(port)
	if issuer.TrustedRoots, err = config.Authorities(cfg.TLS.ACME.CA); err != nil {
		return nil, nil, err
	}

	var magic *certmagic.Config
	cache := certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return magic, nil },
		Logger:           logger,
	})
	context.AfterFunc(ctx, cache.Stop)
	name := cfg.PublicHost()
	magic = certmagic.New(cache, certmagic.Config{
		Storage: &certStorage{store: s.store}, Logger: logger,
		// Probes and balancers connect by address.
		DefaultServerName: name, FallbackServerName: name,
	})
	magic.Issuers = []certmagic.Issuer{certmagic.NewACMEIssuer(magic, issuer)}

	secure := magic.TLSConfig()
	secure.NextProtos = append([]string{"h2", "http/1.1"}, secure.NextProtos...)
	return secure, func() error { return magic.ManageAsync(ctx, []string{name}) }, nil
}

const (
	certKind = "acme"
	lockKind = "acme-lock"
	// A lock outlasts an order, and frees itself if its replica dies.
	lockLife = 5 * time.Minute
)

// certStorage keeps certmagic's keys, certificates and challenges in the store,
// where they are encrypted and every replica finds them.
type certStorage struct {
	store *store.Store
	held  sync.Map // by name, the store.Doc of each lock that this process holds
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

func (c *certStorage) Lock(ctx context.Context, name string) error {
	for {
		lock := store.Doc{Kind: lockKind, Key: name, Expires: time.Now().Add(lockLife)}
		err := c.store.Put(ctx, lock)
		if err == nil {
			c.held.Store(name, lock)
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
		if !pause(ctx, 500*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (c *certStorage) Unlock(ctx context.Context, name string) error {
	// A lock that has lapsed may be another replica's by now.
	if lock, ok := c.held.LoadAndDelete(name); !ok || time.Now().After(lock.(store.Doc).Expires) {
		return nil
	}
	return c.store.Delete(context.WithoutCancel(ctx), lockKind, name)
}

// zapLog sends certmagic's log to hopguard's.
type zapLog struct{ log *slog.Logger }

// slogLevel relies on zap numbering the levels -1 to 2 where slog has -4 to 8.
func slogLevel(l zapcore.Level) slog.Level { return slog.Level(l) * 4 }

func (z zapLog) Enabled(l zapcore.Level) bool { return l >= zapcore.InfoLevel }

func (z zapLog) With(fields []zapcore.Field) zapcore.Core {
	values := zapcore.NewMapObjectEncoder()
	for _, f := range fields {
		f.AddTo(values)
	}
	for key, value := range values.Fields {
		z.log = z.log.With(key, value)
	}
	return z
}

func (z zapLog) Check(e zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return checked.AddCore(e, z)
}

func (z zapLog) Write(e zapcore.Entry, fields []zapcore.Field) error {
	z.With(fields).(zapLog).log.Log(context.Background(), slogLevel(e.Level), e.Message)
	return nil
}

func (z zapLog) Sync() error { return nil }
