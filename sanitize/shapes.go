package sanitize

import "strings"

// Well-known secrets, by their prefixes and least length. They are only
// reported: a presigned link or a tutorial holds such text on purpose.
var secretShapes = []struct {
	prefixes []string
	length   int
}{
	{[]string{"AKIA", "ASIA", "ABIA", "ACCA"}, 20},
	{[]string{"glpat-", "xoxb-", "xoxp-", "xoxe-", "sk_live_", "sk_test_", "rk_live_", "rk_test_"}, 26},
	{[]string{"AIza", "hf_", "npm_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_"}, 37},
	{[]string{"github_pat_", "sk-ant-", "sk-proj-", "AGE-SECRET-KEY-1"}, 60},
}

const (
	shortestShape = 20
	shapeOverlap  = 128 // bytes of one piece that are read again with the next
)

// shapes looks for secrets that are not hopguard's. It holds nothing back.
type shapes struct{ tail string }

func (h *shapes) scan(s string, last bool) Findings {
	s = join(h.tail, s)
	h.tail = ""
	if hasSecretShape(s) {
		return SecretShape
	}
	if !last {
		h.tail = strings.Clone(s[max(0, len(s)-shapeOverlap):])
	}
	return 0
}

const privateKey = "PRIVATE KEY-----"

func hasSecretShape(s string) bool {
	if len(s) < min(shortestShape, len(privateKey)) {
		return false
	}
	// Every other shape is a long run of base64url.
	for i := longWord(s, 0); i < len(s); i = longWord(s, i+1) {
		start := i
		for i < len(s) && base64Bytes[s[i]] {
			i++
		}
		if i-start < shapeWindow {
			continue
		}
		for start > 0 && base64Bytes[s[start-1]] {
			start--
		}
		if i-start >= shortestShape && isSecretShape(s[start:i], s[i:]) {
			return true
		}
	}
	return strings.Contains(s, privateKey)
}

// The text is tried in windows of this length that start 8 bytes apart. Any run
// of shortestShape bytes then holds one whole window, so no secret is missed.
const shapeWindow = shortestShape - 7

// longWord returns where the first such window in s[from:] is that could be
// all base64url, or len(s). In prose, nearly every window has a space.
func longWord(s string, from int) int {
	const lowest = '-' * eachByte // the lowest byte of base64url; subtracting it from a lower one sets the top bit
	for rest := s[min(from+7, len(s)):]; len(rest) >= shapeWindow; rest = rest[8:] {
		if ((eight(rest)-lowest)|(eight(rest[shapeWindow-8:])-lowest))&topBits == 0 {
			return len(s) - len(rest)
		}
	}
	return len(s)
}

func isSecretShape(run, after string) bool {
	if strings.HasPrefix(run, "eyJ") && strings.HasPrefix(after, ".eyJ") {
		return true
	}
	if !shapeStarts[run[0]] {
		return false
	}
	for _, shape := range secretShapes {
		for _, prefix := range shape.prefixes {
			if len(run) >= shape.length && run[0] == prefix[0] && strings.HasPrefix(run, prefix) {
				return true
			}
		}
	}
	return false
}

// shapeStarts has the first byte of each prefix.
var shapeStarts = func() (set [256]bool) {
	for _, shape := range secretShapes {
		for _, prefix := range shape.prefixes {
			set[prefix[0]] = true
		}
	}
	return set
}()

var base64Bytes = byteSet(isBase64)

func byteSet(has func(byte) bool) (set [256]bool) {
	for b := range set {
		set[b] = has(byte(b))
	}
	return set
}
