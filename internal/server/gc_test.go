package server

import "testing"

func TestSmallHeapsAreCollectedSeldom(t *testing.T) {
	for live, want := range map[int64]int{0: 1600, 16: 400, 100: 200, 500: 100} {
		if got := gcPercent(live << 20); got != want {
			t.Errorf("with %d MiB live GOGC is %d, want %d", live, got, want)
		}
	}
}

// A limit below what the process needs would have it collect without end.
func TestMemoryLimitLeavesRoom(t *testing.T) {
	for needed, want := range map[int64]int64{10: 500, 480: 500, 500: 516, 1500: 2000} {
		if got := memoryLimit(needed<<20) >> 20; got != want {
			t.Errorf("with %d MiB needed the limit is %d, want %d", needed, got, want)
		}
	}
}
