package push

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/sanitize"
)

// ErrAddress means that a webhook may not be called. A caller that could choose
// any address would have hopguard post, with headers of its choice, inside the network.
var ErrAddress = errors.New("a webhook must be a public https URL, unless its address is in push.allow")

// A Guard decides which webhooks may be called.
type Guard struct {
	Allow   []netip.Prefix
	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
}

// NewGuard returns a Guard that uses the system's resolver and network.
func NewGuard(allow []netip.Prefix) Guard {
	return Guard{Allow: allow, Resolve: net.DefaultResolver.LookupNetIP, Dial: new(net.Dialer).DialContext}
}

// Check refuses a URL that is plainly not allowed. It resolves nothing: a name
// can answer differently later, so names are judged each time they are dialled.
func (g Guard) Check(webhook string) error {
	u, err := url.Parse(webhook)
	if err != nil || u.Hostname() == "" || u.User != nil || (u.Scheme != "https" && u.Scheme != "http") {
		return ErrAddress
	}
	host := strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		host = "127.0.0.1"
	}
	secure := u.Scheme == "https"
	if addr, err := netip.ParseAddr(host); err == nil {
		if !g.permits(addr, secure) {
			return ErrAddress
		}
	} else if !secure && len(g.Allow) == 0 {
		return ErrAddress
	}
	return nil
}

func (g Guard) permits(addr netip.Addr, secure bool) bool {
	listed := slices.ContainsFunc(g.Allow, func(p netip.Prefix) bool { return p.Contains(addr.Unmap()) })
	return listed || secure && sanitize.Public(addr)
}

// dialer connects to the very address that it checked, so DNS rebinding gains nothing.
func (g Guard) dialer(secure bool) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		addrs, err := g.Resolve(ctx, "ip", host)
		if err != nil {
			return nil, err
		}
		err = ErrAddress
		for _, addr := range addrs {
			if !g.permits(addr, secure) {
				continue
			}
			var conn net.Conn
			if conn, err = g.Dial(ctx, network, net.JoinHostPort(addr.Unmap().String(), port)); err == nil {
				return conn, nil
			}
		}
		return nil, err
	}
}
