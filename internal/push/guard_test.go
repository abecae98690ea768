package push

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"
)

var office = []netip.Prefix{netip.MustParsePrefix("10.2.0.0/16")}

func TestCheckJudgesLiteralAddresses(t *testing.T) {
	for webhook, allowed := range map[string]bool{
		"https://hooks.example/a":        true,
		"https://93.184.216.34/a":        true,
		"http://10.2.3.4/a":              true,
		"http://hooks.corp/a":            true, // judged when it is dialled
		"http://93.184.216.34/a":         false,
		"https://10.3.0.1/a":             false,
		"https://127.0.0.1/a":            false,
		"https://LOCALHOST./a":           false,
		"https://[::1]/a":                false,
		"https://[::ffff:169.254.1.1]/a": false,
		"https://me:pw@hooks.example/a":  false,
		"file:///etc/passwd":             false,
		"":                               false,
	} {
		if err := (Guard{Allow: office}).Check(webhook); (err == nil) != allowed {
			t.Errorf("%q: %v, want allowed = %v", webhook, err, allowed)
		}
	}
	if (Guard{}).Check("http://hooks.example/a") == nil {
		t.Error("plain HTTP passed with nothing in push.allow")
	}
}

func TestOnlyCheckedAddressesAreDialled(t *testing.T) {
	for name, c := range map[string]struct {
		secure   bool
		resolves []string
		dialled  []string
	}{
		"public":                {true, []string{"93.184.216.34"}, []string{"93.184.216.34:443"}},
		"public, plain HTTP":    {false, []string{"93.184.216.34"}, nil},
		"listed, plain HTTP":    {false, []string{"::ffff:10.2.0.9"}, []string{"10.2.0.9:443"}},
		"rebound to the inside": {true, []string{"127.0.0.1", "169.254.1.1", "192.168.0.1", "fd00::1", "100.64.0.1"}, nil},
		"mixed":                 {true, []string{"10.0.0.1", "93.184.216.34"}, []string{"93.184.216.34:443"}},
	} {
		var dialled []string
		g := Guard{
			Allow: office,
			Resolve: func(context.Context, string, string) (addrs []netip.Addr, _ error) {
				for _, a := range c.resolves {
					addrs = append(addrs, netip.MustParseAddr(a))
				}
				return addrs, nil
			},
			Dial: func(_ context.Context, _, address string) (net.Conn, error) {
				dialled = append(dialled, address)
				return nil, net.ErrClosed
			},
		}
		_, err := g.dialer(c.secure)(t.Context(), "tcp", "hooks.example:443")
		if !slices.Equal(dialled, c.dialled) || errors.Is(err, ErrAddress) != (c.dialled == nil) {
			t.Errorf("%s: dialled %v (%v), want %v", name, dialled, err, c.dialled)
		}
	}
}
