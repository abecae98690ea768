//go:build linux

package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"
	"strings"
)

// print writes the table as Markdown.
func (t *table) print() {
	fmt.Printf("| contender | CPU µs/%s | mean | %[1]ss/s | p50 ms | p99 ms | MB | CPU ratio (of means) | target |\n|---|--:|--:|--:|--:|--:|--:|---|---|\n", t.unit)
	for i, r := range t.rows {
		cpu, memory := fmt.Sprintf("%.1f | %.1f", r.cpu, r.mean), fmt.Sprintf("%.0f", r.megabytes)
		if t.arms[i].pids == nil { // direct has no process of its own
			cpu, memory = " | ", ""
		}
		ratio, target := "", ""
		if a := t.arms[i]; a.against != "" {
			other := t.named(a.against)
			ratio = fmt.Sprintf("%.2f (%.2f) of %s", r.cpu/other.cpu, r.mean/other.mean, a.against)
			if a.limit > 0 {
				target = verdict(max(r.cpu/other.cpu, r.mean/other.mean), a.limit)
			}
		}
		fmt.Printf("| %s | %s | %.0f | %.2f | %.2f | %s | %s | %s |\n", r.name, cpu, r.perSecond, r.p50/1000, r.p99/1000, memory, ratio, target)
	}
	fmt.Println()
}

func (t *table) named(name string) row {
	return t.rows[slices.IndexFunc(t.rows, func(r row) bool { return r.name == name })]
}

func verdict(got, limit float64) string {
	switch {
	case *smoke || *shrink > 1:
		return fmt.Sprintf("%g: not judged", limit)
	case got <= limit:
		return fmt.Sprintf("%g: met", limit)
	}
	return fmt.Sprintf("%g: MISSED", limit)
}

// chart draws each table's CPU as bars, on a scale of its own.
func chart(tables []*table) []byte {
	const width, labels, longest, line = 760, 250, 410, 26
	var b bytes.Buffer
	y := 0
	for _, t := range tables {
		y += line + 8
		fmt.Fprintf(&b, `<text x="16" y="%d" font-weight="600">CPU for each %s: %s</text>`+"\n", y, t.unit, html.EscapeString(t.title))
		y += 6
		most := 0.0
		for _, r := range t.rows {
			most = max(most, r.cpu)
		}
		for i, r := range t.rows {
			if r.cpu == 0 {
				continue
			}
			y += line
			colour, bar := "#9aa4b1", longest*r.cpu/most
			if t.arms[i].admin != "" {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.1f" height="18" rx="2" fill="%s"/><text x="%.1f" y="%[2]d">%[9]s µs</text>`+"\n",
				labels-10, y, html.EscapeString(r.name), labels, y-14, bar, colour, labels+bar+8, strings.TrimSuffix(fmt.Sprintf("%.1f", r.cpu), ".0"))
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="system-ui, sans-serif" font-size="14" fill="#1f2328">
<title>CPU time of each contender; shorter is better</title>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
%s</svg>
`, width, y+line, &b)
}
