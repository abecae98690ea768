package server

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// Garbage that may gather between collections, however small the heap. By
	// default Go would collect every few hundred calls.
	minHeadroom = 64 << 20
	// As the process nears this size, memory matters more than CPU: thousands
	// of idle streams make little garbage, and Go would let them double.
	roomy = 480 << 20
)

// TuneGC paces the collector for a proxy, for the life of the process. Setting
// GOGC turns it off; GOMEMLIMIT works with it.
func TuneGC() {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(samples)
	var inUse int64
	for _, s := range samples {
		inUse += int64(s.Value.Uint64())
	}
	debug.SetGCPercent(gcPercent(inUse))
	// Nothing refers to this object, so the next collection calls TuneGC again.
	runtime.AddCleanup(new([64]byte), func(struct{}) { TuneGC() }, struct{}{})
}

// gcPercent is the GOGC for a process with so many bytes in use.
func gcPercent(inUse int64) int {
	// Go scales its smallest heap, 4 MiB, by GOGC as well.
	inUse = max(inUse, 4<<20)
	wanted, affordable := max(minHeadroom, 2*inUse), max(roomy-inUse, inUse/5)
	return int(100 * min(wanted, affordable) / inUse)
}
