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
	s = h.tail + s
	h.tail = ""
	if hasSecretShape(s) {
		return SecretShape
	}
	if !last {
		h.tail = strings.Clone(s[max(0, len(s)-shapeOverlap):])
	}
	return 0
}

func hasSecretShape(s string) bool {
	// Every shape is a long run of base64url. Reading backwards from where the
	// shortest could end skips most of the bytes of ordinary words.
	for start := 0; start+shortestShape <= len(s); {
		end := start + shortestShape
		i := end
		for i > start && base64Bytes[s[i-1]] {
			i--
		}
		if i > start {
			start = i
			continue
		}
		for end < len(s) && base64Bytes[s[end]] {
			end++
		}
		if isSecretShape(s[start:end], s[end:]) {
			return true
		}
		start = end + 1
	}
	return strings.Contains(s, "PRIVATE KEY-----")
}

func isSecretShape(run, after string) bool {
	if strings.HasPrefix(run, "eyJ") && strings.HasPrefix(after, ".eyJ") {
		return true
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

var base64Bytes = byteSet(isBase64)

func byteSet(has func(byte) bool) (set [256]bool) {
	for b := range set {
		set[b] = has(byte(b))
	}
	return set
}
