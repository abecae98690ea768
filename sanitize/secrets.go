package sanitize

import (
	"encoding/base64"
	"math/bits"
	"slices"
	"strings"
)

// Redacted stands in for a credential.
const Redacted = "⟦redacted⟧"

const (
	minSecret = 8
	maxSecret = 1024 // a longer one is matched in pieces, so that a stream holds back little
	gram      = 4    // bytes hashed at each probe
	maxStride = 32
	headSize  = 3 // bytes of a secret that decide whether a tail is held back
)

// mintedHeader starts every JWT that hopguard makes, whichever call it was for.
var mintedHeader = base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"ES256","typ":"at+jwt","kid":"hopguard`))

// trimJWT drops the "ey" that every JWT starts with. It gives nothing away, and
// a stream would otherwise hold back the end of each chunk that ends in "e".
func trimJWT(secret string) string {
	if strings.HasPrefix(secret, "eyJ") {
		return secret[2:]
	}
	return secret
}

// A secretSet finds any of its secrets in a time that does not grow with their
// number. It probes the text once every stride bytes: wherever a secret lies,
// one probe lands on one of its first stride positions, which the filter holds.
type secretSet struct {
	sorted  []string
	filter  []uint64
	shift   int
	stride  int
	longest int
	spaced  bool // some secret has white space in it
}

func newSecretSet(secrets []string) *secretSet {
	set := &secretSet{stride: maxStride}
	for _, s := range secrets {
		s = strings.TrimPrefix(strings.TrimSpace(s), "Bearer ")
		if len(s) < minSecret || len(s) > len(mintedHeader) && strings.HasPrefix(s, mintedHeader) {
			continue
		}
		for s = trimJWT(s); len(s) > maxSecret; s = s[maxSecret/2:] {
			set.sorted = append(set.sorted, s[:maxSecret/2])
		}
		set.sorted = append(set.sorted, s)
	}
	if len(set.sorted) == 0 {
		return nil
	}
	slices.Sort(set.sorted)
	for _, s := range set.sorted {
		set.stride = min(set.stride, len(s)-gram+1)
		set.longest = max(set.longest, len(s))
		set.spaced = set.spaced || strings.ContainsAny(s, " \t\r\n\f")
	}
	order := bits.Len(uint(len(set.sorted) * set.stride)) // a word for each entry: few false hits
	set.filter, set.shift = make([]uint64, 1<<order), 64-order
	for _, s := range set.sorted {
		for i := range set.stride {
			h := hashGram(s[i:])
			set.filter[h>>set.shift] |= firstBit(h) | secondBit(h)
		}
	}
	return set
}

func hashGram(s string) uint64 {
	_ = s[gram-1]
	return (uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24) * 0x9E3779B97F4A7C15
}

// find returns the first secret in s[from:] and where it is, or "" and len(s).
func (set *secretSet) find(s string, from int) (string, int) {
	for probe := set.probe(s, from); probe < len(s); probe = set.probe(s, probe+1) {
		for i := probe - set.stride + 1; i <= probe; i++ {
			if set.mayHold(s, i) {
				if secret := set.longestAt(s[i:]); secret != "" {
					return secret, i
				}
			}
		}
	}
	return "", len(s)
}

// probe returns the first probe of s[from:] that the filter holds, or len(s).
func (set *secretSet) probe(s string, from int) int {
	filter, shift, stride := set.filter, set.shift&63, set.stride
	for i := from + stride - 1; i <= len(s)-gram; i += stride {
		if h := hashGram(s[i : i+gram]); holds(filter[h>>shift], h) {
			return i
		}
	}
	return len(s)
}

// in reports whether s has a secret of the set, which may be nil.
func (set *secretSet) in(s string) bool {
	if set == nil || len(s) < set.stride {
		return false
	}
	secret, _ := set.find(s, 0)
	return secret != ""
}

func (set *secretSet) mayHold(s string, i int) bool {
	h := hashGram(s[i:])
	return holds(set.filter[h>>set.shift], h)
}

// holds looks for both bits of a hash in its word of the filter. With one bit,
// false hits would cost as much as all the probes.
func holds(word, h uint64) bool { return word&firstBit(h) != 0 && word&secondBit(h) != 0 }

func firstBit(h uint64) uint64  { return 1 << (h >> 32 % 64) }
func secondBit(h uint64) uint64 { return 1 << (h >> 38 % 64) }

// longestAt returns the longest secret that s starts with, or "".
func (set *secretSet) longestAt(s string) string {
	for {
		i, exact := slices.BinarySearch(set.sorted, s)
		if exact {
			return s
		} else if i == 0 {
			return ""
		}
		// Any secret that starts s also starts what s shares with the one before it.
		before, n := set.sorted[i-1], 0
		for n < len(before) && before[n] == s[n] {
			n++
		}
		s = s[:n]
	}
}

// unsureFrom returns where, in s[from:], a tail starts that more text could
// make a secret, or len(s).
//
// Only the first bytes of the tail are compared. If it were held back only
// while it matched, an agent could learn any secret a byte at a time, by
// having a caller watch which of its guesses arrive late.
func (set *secretSet) unsureFrom(s string, from int) int {
	start := len(s)
	for start > max(from, len(s)-set.longest+1) && (set.spaced || !isSpace(s[start-1])) {
		start--
	}
	for ; start < len(s); start++ {
		head := s[start:min(start+headSize, len(s))]
		if i, _ := slices.BinarySearch(set.sorted, head); i < len(set.sorted) && strings.HasPrefix(set.sorted[i], head) {
			break
		}
	}
	return start
}

// A redactor replaces the secrets of one set.
type redactor struct {
	segments int // how many dot-separated parts of a minted token are still to be dropped
}

func (r *redactor) scan(p *pass, set *secretSet) int {
	s := p.in
	if set == nil {
		return len(s)
	}
	settled := -1
	for i := r.dropToken(p, 0); ; i = r.dropToken(p, i) {
		if p.last {
			settled = len(s)
		} else if settled < i {
			settled = set.unsureFrom(s, i)
		}
		secret, at := set.find(s, i)
		if at >= settled {
			return settled
		}
		i = at + len(secret)
		p.replace(at, i, Redacted, Credential)
		if secret == trimJWT(mintedHeader) {
			r.segments = 3
		}
	}
}

// dropToken drops what is left of a minted token at i, and returns its end.
func (r *redactor) dropToken(p *pass, i int) int {
	end := i
	for r.segments > 0 && end < len(p.in) {
		switch b := p.in[end]; {
		case isBase64(b):
			end++
		case b == '.' && r.segments > 1:
			r.segments--
			end++
		default:
			r.segments = 0
		}
	}
	if end > i {
		p.replace(i, end, "", Credential)
	}
	return end
}
