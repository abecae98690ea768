package identity

import (
	"net/url"
	"slices"
	"strings"
)

const (
	baggageKey = "hopguard"
	// What W3C Baggage says that a receiver must take.
	maxBaggage = 8192
	maxMembers = 64
)

// SplitBaggage tells hopguard's handles from the other members of W3C Baggage.
func SplitBaggage(headers []string) (handles, others []string) {
	for _, header := range headers {
		for member := range strings.SplitSeq(header, ",") {
			key, value, ok := strings.Cut(member, "=")
			key, err := url.QueryUnescape(key) // as Python's OpenTelemetry reads it
			if !ok || err != nil {
				continue
			}
			if strings.EqualFold(strings.TrimSpace(key), baggageKey) {
				handle, _, _ := strings.Cut(value, ";")
				handles = append(handles, strings.TrimSpace(handle))
			} else {
				others = append(others, strings.TrimSpace(member))
			}
		}
	}
	return handles, others
}

// Baggage returns what a target is sent: its own handle, if it has one, and the
// caller's members. No other handle passes, since the target would send a planted
// one onward, and act for another user.
func Baggage(handle string, callers []string) string {
	_, members := SplitBaggage(callers)
	if handle != "" {
		members = slices.Insert(members, 0, baggageKey+"="+handle)
	}
	size := -len(",")
	for i, member := range members {
		size += len(",") + len(member)
		if size > maxBaggage || i == maxMembers {
			return strings.Join(members[:i], ",")
		}
	}
	return strings.Join(members, ",")
}
