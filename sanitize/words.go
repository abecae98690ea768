package sanitize

import "math/bits"

// Most text needs no work, so the scans pass over it eight bytes at a time, loaded
// into one integer. Arithmetic on it tests all eight at once, and "marks" a byte
// that passes the test by setting its top bit.
const (
	eachByte = 0x0101010101010101
	topBits  = 0x80 * eachByte
)

// eight returns the start of s, with the first byte lowest. It compiles to one load.
func eight(s string) uint64 {
	_ = s[7]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

// atLeast marks the bytes of w that are b or more. A byte that is not ASCII
// wraps around, and can spoil the answers for those after it. The XOR of
// two bounds marks the range between them.
func atLeast(w uint64, b byte) uint64 { return w + uint64(0x80-b)*eachByte }

// firstMarked returns the position of the first byte that is marked, or 8.
func firstMarked(marks uint64) int { return bits.TrailingZeros64(marks&topBits) / 8 }
