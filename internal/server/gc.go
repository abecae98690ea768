package server

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// Garbage that may gather between collections, however small the heap. By
	// default Go would collect every few hundred calls.
	minHeadroom = 64 << 20
	// Around this size, that of 10,000 open streams, memory matters more than
	// CPU: idle streams make little garbage, and Go would let them double. The
	// headroom shrinks to tight as the process nears it, and grows again past it.
	crowded = 500 << 20
	tight   = 16 << 20
	// Stacks of this size mean thousands of streams. A heap that is large for
	// another reason, such as the caches of 100,000 users, gets no limit.
	manyStacks = 64 << 20
	// Headroom that a large heap may have in any case.
	roomy = 256 << 20
)

// TuneGC paces the collector for a proxy, for the life of the process, unless
// GOGC is set. GOMEMLIMIT takes the place of its limit alone.
func TuneGC() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := measure("/gc/heap/live:bytes")
	debug.SetGCPercent(gcPercent(live))
	if os.Getenv("GOMEMLIMIT") == "" {
		const class = "/memory/classes/"
		heap := measure(class+"heap/objects:bytes", class+"heap/free:bytes", class+"heap/released:bytes")
		limit := int64(math.MaxInt64)
		if measure(class+"heap/stacks:bytes") > manyStacks {
			limit = memoryLimit(live + measure(class+"total:bytes") - heap)
		}
		debug.SetMemoryLimit(limit)
	}
	// Nothing refers to this object, so the next collection calls TuneGC again.
	runtime.AddCleanup(new([64]byte), func(struct{}) { TuneGC() }, struct{}{})
}

// growStack grows a new goroutine's stack in one step, while there is little on it to move.
// HTTP/2 starts one for each request, which would otherwise be copied three times on its way down.
//
//go:noinline
func growStack(at int) byte {
	var room [12 << 10]byte
	return room[at]
}

func measure(names ...string) (sum int64) {
	for _, name := range names {
		sample := []metrics.Sample{{Name: name}}
		metrics.Read(sample)
		sum += int64(sample[0].Value.Uint64())
	}
	return sum
}

// gcPercent is the GOGC for a heap with so many live bytes.
func gcPercent(live int64) int {
	// Go scales its smallest heap, 4 MiB, by GOGC as well.
	live = max(live, 4<<20)
	return int(100 * max(minHeadroom, min(2*live, roomy), live) / live)
}

// memoryLimit is the soft limit for a process that cannot do with less than needed.
func memoryLimit(needed int64) int64 {
	return max(crowded, needed+max(tight, (needed-crowded)/2))
}
