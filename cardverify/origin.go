package cardverify

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/idna"
)

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// ParseURL parses an http or https URL, and spells its origin in one way: lower
// case, ASCII, and with no default port.
func ParseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	switch {
	case err != nil || defaultPorts[u.Scheme] == "" || u.Hostname() == "":
		base, _, _ := strings.Cut(raw, "?") // the query may have a secret in it
		return nil, fmt.Errorf("%.200q is not an http or https URL", base)
	case u.User != nil:
		return nil, errors.New("a URL must not have a user name or password")
	}
	u.Host = strings.TrimSuffix(net.JoinHostPort(hostname(u.Hostname()), port(u)), ":"+defaultPorts[u.Scheme])
	u.Fragment, u.RawFragment = "", ""
	return u, nil
}

// WithQuery returns a copy of u with the parameters of a raw query, in place of any
// of its own that have the same names. Each keeps its spelling, as a signed URL needs.
func WithQuery(u *url.URL, query string) *url.URL {
	isAmpersand := func(r rune) bool { return r == '&' }
	added := strings.FieldsFunc(query, isAmpersand)
	kept := slices.DeleteFunc(strings.FieldsFunc(u.RawQuery, isAmpersand), func(pair string) bool {
		return slices.ContainsFunc(added, func(other string) bool { return parameterName(other) == parameterName(pair) })
	})
	with := *u
	with.RawQuery = strings.Join(append(kept, added...), "&")
	return &with
}

// parameterName ignores case, as some servers do.
func parameterName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	decoded, err := url.QueryUnescape(name)
	if err != nil {
		return name
	}
	return strings.ToLower(decoded)
}

func withoutQuery(u *url.URL) string {
	return origin(u) + "/" + strings.TrimPrefix(u.EscapedPath(), "/")
}

func hostname(name string) string {
	if ascii, err := idna.Lookup.ToASCII(name); err == nil {
		return ascii
	}
	return strings.ToLower(name) // an address, or a name with an underscore
}

func port(u *url.URL) string   { return cmp.Or(u.Port(), defaultPorts[u.Scheme]) }
func origin(u *url.URL) string { return u.Scheme + "://" + u.Host }

// local reports whether a host is loopback or the unspecified address.
func local(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && (addr.IsLoopback() || addr.IsUnspecified())
}

func sameHost(a, b *url.URL) bool {
	return a.Hostname() == b.Hostname() || local(a.Hostname()) && local(b.Hostname())
}

// parse reads an address in a card, which may be a path or, as gRPC has it, host:port.
func (s *Source) parse(address string) (*url.URL, error) {
	switch {
	case strings.HasPrefix(address, "/") && !strings.HasPrefix(address, "//"):
		address = origin(s.url) + address
	case strings.HasPrefix(address, ":"):
		address = s.url.Scheme + "://localhost" + address
	case !strings.Contains(address, "://"):
		address = s.url.Scheme + "://" + address
	}
	return ParseURL(address)
}

// named returns the entry of Options.Origins that an address is on.
func (s *Source) named(address string, u *url.URL) *url.URL {
	for _, o := range s.origins {
		bare := !strings.Contains(address, "://")
		if sameHost(o, u) && port(o) == port(u) && (bare || o.Scheme == u.Scheme) {
			return o
		}
	}
	return nil
}

// here returns the URL to dial for an address in the card. It is always on the
// configured origin. If the card could choose the host, whoever wrote it could
// have the proxy send its credentials to any host that the proxy can reach.
func (s *Source) here(address string) (*url.URL, error) {
	u, err := s.parse(address)
	if err != nil {
		return nil, err
	}
	switch {
	case origin(u) == origin(s.url):
	case s.public != nil && sameHost(u, s.public) && port(u) == port(s.public):
		if rest, ok := strings.CutPrefix(u.Path+"/", s.public.Path+"/"); ok {
			u.Path, u.RawPath = strings.TrimSuffix(s.basePath()+"/"+rest, "/"), ""
		}
	case !local(u.Hostname()) && s.named(address, u) == nil:
		return nil, fmt.Errorf("it is on %s, and the card came from %s", origin(u), origin(s.url))
	}
	u.Scheme, u.Host, u.Path = s.url.Scheme, s.url.Host, cmp.Or(u.Path, "/")
	return u, nil
}

// locate sets where each interface is dialled.
func (s *Source) locate(interfaces []Interface) error {
	var web []*url.URL // as advertised
	for n, i := range interfaces {
		advertised, err := s.parse(i.Advertised)
		if err != nil {
			return failed(CheckOrigin, "the %s interface: %w", i.Binding, err)
		}
		interfaces[n].URL, err = s.here(i.Advertised)
		if err != nil {
			return failed(CheckOrigin, "the %s interface: %w; if that is this agent, add to it `card: {origin: %q}`", i.Binding, err, origin(advertised))
		}
		if i.Binding != GRPC {
			web = append(web, advertised)
		}
	}
	// gRPC often has a port of its own. That port is dialled, on the configured
	// host, if the operator has named it in Origins and no other interface has it.
	for _, i := range interfaces {
		advertised, _ := s.parse(i.Advertised) // parsed above
		named := s.named(i.Advertised, advertised)
		if i.Binding != GRPC || named == nil || slices.ContainsFunc(web, func(u *url.URL) bool { return port(u) == port(named) }) {
			continue
		}
		if sameHost(named, s.url) || local(named.Hostname()) || slices.ContainsFunc(web, func(u *url.URL) bool { return sameHost(u, named) }) {
			i.URL.Scheme, i.URL.Host = named.Scheme, net.JoinHostPort(s.url.Hostname(), port(named))
			if err := s.secure(i.URL); err != nil {
				return err
			}
		}
	}
	return nil
}
