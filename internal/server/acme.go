package server

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"strconv"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hopguard/hopguard/internal/config"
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
	issuer.TrustedRoots, err = config.Authorities(cfg.TLS.ACME.CA)
	if err != nil {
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
		Storage: newCertStorage(s.store, s.Log), Logger: logger,
		// Probes and balancers connect by address.
		DefaultServerName: name, FallbackServerName: name,
	})
	magic.Issuers = []certmagic.Issuer{certmagic.NewACMEIssuer(magic, issuer)}

	secure := magic.TLSConfig()
	secure.NextProtos = append([]string{"h2", "http/1.1"}, secure.NextProtos...)
	return secure, func() error { return magic.ManageAsync(ctx, []string{name}) }, nil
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
