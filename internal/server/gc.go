package server

import (
	"os"
	"runtime/debug"
)

// gcPercent lets three times as much garbage gather as Go would. Little is live in a
// proxy, so by default Go would collect every few hundred calls.
const gcPercent = 300

// paceCollector sets what GOGC and GOMEMLIMIT have not. bodies is limits.memory.
// Near the limit Go collects more often, so that large replies do not make the process four times their size.
func paceCollector(bodies int64) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		// The floor is for open streams, which take memory that limits.memory does not count.
		debug.SetMemoryLimit(max(bodies, 512<<20) / 4 * 7)
	}
}
