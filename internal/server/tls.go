package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/hopguard/hopguard/internal/config"
)

// setUpTLS returns a nil config for plain HTTP. Run obtain only once the address
// is open, since an ACME authority connects to it before it gives a certificate.
func (s *server) setUpTLS(ctx context.Context, cfg *config.Config) (secure *tls.Config, obtain func() error, err error) {
	obtain = func() error { return nil }
	switch {
	case cfg.TLS.ACME != nil:
		secure, obtain, err = s.acme(ctx, cfg)
	case cfg.TLS.Cert != "":
		files := &certFiles{cert: cfg.TLS.Cert, key: cfg.TLS.Key}
		_, err = files.read()
		secure = &tls.Config{GetCertificate: files.get}
		s.work.Go(func() { files.watch(ctx, s.Log) })
	}
	if err == nil && cfg.TLS.ClientCA != "" {
		// Most callers have a token and no certificate. One that is shown must
		// verify, or anyone could write an agent's name into their own.
		secure.ClientAuth = tls.VerifyClientCertIfGiven
		s.clientCAs, err = config.Authorities(cfg.TLS.ClientCA)
		secure.ClientCAs = s.clientCAs
	}
	return secure, obtain, err
}

// certFiles is a certificate that follows its files.
type certFiles struct {
	cert, key string
	seen      string // the files' content when they were last read
	current   atomic.Pointer[tls.Certificate]
}

func (f *certFiles) get(*tls.ClientHelloInfo) (*tls.Certificate, error) { return f.current.Load(), nil }

// read keeps the last good pair if the files are bad, as they are for a moment
// when a renewal writes one before the other.
func (f *certFiles) read() (changed bool, err error) {
	cert, certErr := config.ReadPEM(f.cert)
	key, keyErr := config.ReadPEM(f.key)
	now := fmt.Sprint(string(cert), "\x00", string(key))
	if now == f.seen {
		return false, nil
	}
	f.seen = now
	if err := errors.Join(certErr, keyErr); err != nil {
		return true, fmt.Errorf("tls: %w", err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return true, fmt.Errorf("%s and %s: %w", f.cert, f.key, err)
	}
	f.current.Store(&pair)
	return true, nil
}

// watch reads the files again each second. It compares their content and not
// their times, since Kubernetes renews a secret by swapping a symbolic link.
func (f *certFiles) watch(ctx context.Context, log *slog.Logger) {
	for pause(ctx, time.Second) {
		if changed, err := f.read(); err != nil {
			log.Error("the new certificate is not usable; the old one stays in force", "error", err)
		} else if changed {
			log.Info("certificate reloaded", "file", f.cert)
		}
	}
}

// pause waits for d, and reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
