package server

import (
	"os"
	"runtime/debug"
)

// gcPercent lets twice as much garbage gather as Go would, which halves the collector's work.
const gcPercent = 200

// paceCollector sets what GOGC and GOMEMLIMIT have not. bodies is limits.memory.
// Near the limit Go collects more often, so that large replies do not triple the process.
func paceCollector(bodies int64) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		// The floor is for open streams, which take memory that limits.memory does not count.
		debug.SetMemoryLimit(max(bodies, 512<<20) / 4 * 7)
	}
}
