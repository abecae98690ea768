//go:build linux

package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// tick is the unit of the times in /proc, on every architecture that Go supports.
const tick = 10 * time.Millisecond

// stat returns the fields of /proc/PID/stat from the state on, or nil if the process is gone.
func stat(pid int) []string {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(line[strings.LastIndexByte(string(line), ')')+1:]))
}

func ended(pid int) bool {
	fields := stat(pid)
	return len(fields) == 0 || fields[0] == "Z"
}

// family returns the processes and all their descendants.
func family(pids []int) []int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil {
			if fields := stat(pid); len(fields) > 1 {
				children[number(fields[1])] = append(children[number(fields[1])], pid)
			}
		}
	}
	all := append([]int{}, pids...)
	for i := 0; i < len(all); i++ {
		all = append(all, children[all[i]]...)
	}
	return all
}

// cpu is the user and system time of the stack's processes so far, those that have ended included.
func (s *stack) cpu() (total time.Duration) {
	for _, pid := range family(s.pids) {
		if fields := stat(pid); len(fields) > 14 {
			for _, ticks := range fields[11:15] {
				total += time.Duration(number(ticks)) * tick
			}
		}
	}
	return total
}

// megabytes is the stack's resident memory, with shared pages counted once.
func (s *stack) megabytes() (total float64) {
	for _, pid := range family(s.pids) {
		rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		// A binary that several contenders run is counted whole for each.
		for _, name := range []string{"\nPss_Anon:", "\nPss_Shmem:"} {
			total += float64(numberAfter(string(rollup), name))
		}
	}
	for _, pid := range s.pids {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		total += float64(numberAfter(string(status), "\nRssFile:"))
	}
	return total * 1024 / 1e6
}

func numberAfter(text, name string) int {
	_, rest, _ := strings.Cut(text, name)
	line, _, _ := strings.Cut(rest, "\n")
	return number(strings.TrimSuffix(line, "kB"))
}

func number(s string) int {
	n, _ := strconv.Atoi(strings.TrimSpace(s))
	return n
}
