package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
)

var variable = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\})?`)

var bareVariable = regexp.MustCompile(`^\$[A-Za-z_][A-Za-z0-9_]*$`)

// expand replaces each ${NAME}. An empty variable is an error like an unset one:
// otherwise a missing DATABASE_URL would give each replica a store of its own.
func expand(s string) (string, error) {
	// Taken as it stands, it would be a secret that anyone could guess.
	if bareVariable.MatchString(s) {
		return "", errors.New("a variable needs braces\nhint: write \"${NAME}\", not $NAME; a value that does start with $ can come from a variable")
	}
	var err error
	return variable.ReplaceAllStringFunc(s, func(match string) string {
		if match == "$${" {
			return "${"
		}
		name := strings.Trim(match, "${}")
		value := os.Getenv(name)
		if name == "" {
			err = errors.New("${ must start a variable, as in ${NAME}\nhint: write $${ for those two characters themselves")
		} else if value == "" {
			err = fmt.Errorf("the environment variable %s is not set, or is empty", name)
		}
		return value
	}), err
}

// Nearest returns the one of known that is most like word. There must be at least one.
func Nearest(word string, known []string) string {
	word = strings.ToLower(word)
	return slices.MinFunc(known, func(a, b string) int {
		return cmp.Compare(levenshtein.ComputeDistance(word, a), levenshtein.ComputeDistance(word, b))
	})
}

// oneOf checks s against a list of words, if there is one.
func oneOf(s, words string) error {
	if known := strings.Fields(words); len(known) > 0 && !slices.Contains(known, s) {
		return fmt.Errorf("%q is not one of %s\nhint: did you mean %q?", s, strings.Join(known, ", "), Nearest(s, known))
	}
	return nil
}

func parseBool(s string) (bool, error) {
	if lower := strings.ToLower(s); lower == "true" || lower == "false" {
		return lower == "true", nil
	}
	return false, fmt.Errorf("%q is neither true nor false", s)
}

func parseCount(s string) (int, error) {
	n, err := strconv.Atoi(s)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a whole number above 0", s)
	}
	return n, nil
}

// Sizes and rates take no fraction, since 1.500 and 1,500 are read both ways.
var (
	sizeForm = regexp.MustCompile(`(?i)^(\d{1,12}) ?(|B|[KMG]i?B)$`)
	rateForm = regexp.MustCompile(`^(\d{1,12}) ?/ ?([smh])$`)
	daysForm = regexp.MustCompile(`^(\d{1,5})d$`)

	sizeUnits = map[string]float64{"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
	rateUnits = map[string]float64{"s": 1, "m": 60, "h": 3600}
)

// amount returns the number and the unit of s, or zero if it is not of that form.
func amount(form *regexp.Regexp, s string) (float64, string) {
	m := form.FindStringSubmatch(s)
	if m == nil {
		return 0, ""
	}
	n, _ := strconv.ParseFloat(m[1], 64) // the form allows only digits
	return n, strings.ToLower(m[len(m)-1])
}

func parseSize(s string) (int64, error) {
	n, unit := amount(sizeForm, s)
	if n *= sizeUnits[unit]; n == 0 || n > 1<<40 {
		return 0, fmt.Errorf("%q is not a size from 1B to 1024GiB\nhint: write a whole number and a unit, as in 64KiB or 16MiB", s)
	}
	return int64(n), nil
}

func parseRate(s string) (perSecond float64, burst int, err error) {
	if s == "off" {
		return 0, 0, nil
	}
	n, unit := amount(rateForm, s)
	if n == 0 {
		return 0, 0, fmt.Errorf("%q is not a rate\nhint: write 200/s, 30/m or 1000/h, or off for no limit", s)
	}
	return n / rateUnits[unit], int(min(n, math.MaxInt32)), nil
}

// ParseDuration reads a length of time as the file writes it: 30s, 24h or 90d.
func ParseDuration(s string) (time.Duration, error) {
	if days, _ := amount(daysForm, s); days > 0 {
		return time.Duration(days) * 24 * time.Hour, nil
	}
	d, err := time.ParseDuration(s)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a length of time\nhint: write a number and a unit, as in 30s, 5m, 24h or 90d", s)
	}
	return d, nil
}

func parsePrefix(s string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(s); err == nil {
		return addr.Prefix(addr.BitLen())
	}
	p, err := netip.ParsePrefix(s)
	if err != nil {
		return p, fmt.Errorf("%q is not an address or a range such as 10.2.0.0/16", s)
	}
	return p.Masked(), nil
}

// parseURL returns an http or https URL with its host in lower case. Errors do
// not quote it, since it may hold a secret.
func parseURL(s string) (*url.URL, error) {
	u, err := url.Parse(s)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("write a whole URL, starting with https:// or http://")
	case u.User != nil:
		return nil, errors.New("a URL may not hold a user name or password")
	}
	u.Host = strings.ToLower(u.Host)
	return u, nil
}

// Loopback reports whether a host, or a host:port, stays on this machine.
func Loopback(host string) bool {
	if h, _, err := net.SplitHostPort(host); err == nil {
		host = h
	}
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return host == "localhost" || err == nil && addr.IsLoopback()
}

// unspecified reports whether a host stands for every address of the machine.
func unspecified(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "" || err == nil && addr.IsUnspecified()
}
