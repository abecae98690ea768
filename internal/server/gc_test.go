package server

import "testing"

func TestHeadroomShrinksAsMemoryFills(t *testing.T) {
	for inUse, want := range map[int64]int{0: 1600, 16 << 20: 400, 100 << 20: 200, 320 << 20: 50, 500 << 20: 20, 8000 << 20: 20} {
		if got := gcPercent(inUse); got != want {
			t.Errorf("with %d MiB in use GOGC is %d, want %d", inUse>>20, got, want)
		}
	}
}
