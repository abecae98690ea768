package sanitize

import (
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// CheckURL judges the URL of a file part, which whoever receives it may fetch.
// It returns ForbiddenURL for one that leads to the receiver's own machine or
// its cloud's metadata service, or that parsers read differently; PrivateURL
// for one inside a private network; and otherwise nothing.
//
// It resolves no name, so a public name for a private address passes. For a
// data: URL, see Active.
func CheckURL(raw string) Findings {
	scheme, rest, ok := strings.Cut(raw, ":")
	scheme = strings.ToLower(scheme)
	if ok && scheme == "data" {
		return 0
	}
	// With no "//" it is a local path, javascript:, or a wrapper such as jar:file:.
	rest, slashes := strings.CutPrefix(rest, "//")
	if !slashes || len(scheme) < 2 || slices.Contains(localSchemes, scheme) {
		return ForbiddenURL
	}
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	u, err := url.Parse(scheme + "://" + rest)
	if err != nil || u.Scheme != scheme {
		return ForbiddenURL
	}
	return checkHost(u.Hostname(), slices.Contains(networkSchemes, scheme))
}

var (
	localSchemes   = []string{"file", "javascript", "vbscript", "unix", "http+unix"}
	networkSchemes = []string{"http", "https", "ftp", "ws", "wss"} // in gs:// and s3:// the host is a bucket
	localNames     = []string{"localhost", "localhost.localdomain", "ip6-localhost", "ip6-loopback", "metadata.google.internal"}
	privateDomains = []string{".local", ".internal", ".svc", ".lan", ".home.arpa"}
)

func checkHost(host string, network bool) Findings {
	if utf8.RuneCountInString(host) != len(host) {
		var err error
		host, err = idna.Lookup.ToASCII(host) // clients read "①②⑦。0。0。1" as an address
		if err != nil {
			return ForbiddenURL
		}
	}
	host = strings.TrimRight(strings.ToLower(host), ".")
	addr, err := netip.ParseAddr(host)
	if err != nil {
		addr = looseIPv4(host)
	}
	switch {
	case host == "", slices.Contains(localNames, host), strings.HasSuffix(host, ".localhost"), isLocal(addr):
		return ForbiddenURL
	case addr.IsValid() && !Public(addr):
		return PrivateURL
	case addr.IsValid(), !network:
		return 0
	case !strings.Contains(host, "."), slices.ContainsFunc(privateDomains, func(d string) bool { return strings.HasSuffix(host, d) }):
		return PrivateURL
	}
	return 0
}

// looseIPv4 reads the forms that C libraries and browsers accept, such as
// 2130706433, 0x7f.1 and 0177.0.0.1. It returns the zero Addr for a name.
func looseIPv4(host string) netip.Addr {
	fields := strings.SplitN(host, ".", 4)
	var ip uint64
	for i, field := range fields {
		width := 8
		if i == len(fields)-1 {
			width = 32 - 8*i
		}
		if field == "0x" {
			field = "0"
		}
		n, err := strconv.ParseUint(field, 0, width)
		if err != nil {
			return netip.Addr{}
		}
		ip = ip<<width | n
	}
	return netip.AddrFrom4([4]byte{byte(ip >> 24), byte(ip >> 16), byte(ip >> 8), byte(ip)})
}

// Public reports whether addr is an address on the public internet.
func Public(addr netip.Addr) bool {
	addr = unwrap(addr)
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !isLocal(addr) && !inAny(reserved, addr)
}

func isLocal(addr netip.Addr) bool {
	addr = unwrap(addr)
	return addr.IsLoopback() || addr.IsLinkLocalUnicast() || addr.IsUnspecified() || inAny(local, addr)
}

var (
	// "This network", and the metadata services that are not link-local.
	local = prefixes("0.0.0.0/8", "100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::254/128")
	// Carrier NAT, protocol use, benchmarks, class E, local NAT64, Teredo, site-local.
	reserved = prefixes("100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "64:ff9b:1::/48", "2001::/32", "fec0::/10")

	endsInIPv4 = prefixes("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")
	sixToFour  = netip.MustParsePrefix("2002::/16")
)

// unwrap returns the IPv4 address that an IPv6 one leads to, if there is one.
func unwrap(addr netip.Addr) netip.Addr {
	addr = addr.WithZone("") // a prefix contains no address that has a zone
	b := addr.As16()
	switch {
	case inAny(endsInIPv4, addr):
		return netip.AddrFrom4([4]byte(b[12:]))
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(b[2:6]))
	}
	return addr
}

func prefixes(list ...string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(list))
	for i, s := range list {
		parsed[i] = netip.MustParsePrefix(s)
	}
	return parsed
}

func inAny(list []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Contains(addr) })
}
