//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// An arm is one row of a table: a load on a contender.
type arm struct {
	name string
	*stack
	load *load
	// Its CPU is compared with that of the arm named against, and should be at most limit times as much.
	against string
	limit   float64
	// Replicas that take turns with the stack.
	others []string

	rounds []round
}

type round struct {
	calls         int
	cpu, p50, p99 time.Duration
	perSecond     float64
	megabytes     float64
}

// A table is one comparison.
type table struct {
	title string
	unit  string // what is counted
	per   int    // how many of those a call holds
	// Wait for work that was put off. Where calls are few and large there is too little to matter.
	settles bool
	arms    []*arm
	rows    []row
}

// A row holds an arm's medians, with times in microseconds for each unit.
type row struct {
	name                                      string
	cpu, mean, perSecond, p50, p99, megabytes float64
}

func (a *arm) run(l *lab, more func() bool) ([]time.Duration, error) {
	times, err := a.load.run(l.ctx, append([]string{a.address}, a.others...), more)
	if err == nil && len(times) == 0 {
		err = errors.New("no call was made")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.name, err)
	}
	return times, nil
}

// compare warms each arm up, plays the rounds, and prints the table.
func (l *lab) compare(t *table) error {
	t.title, t.unit, t.per = cmp.Or(t.title, l.scenario.about), cmp.Or(t.unit, "call"), max(t.per, 1)
	for _, a := range t.arms {
		if _, err := a.run(l, during(*length/6)); err != nil {
			return err
		}
	}
	before := map[*stack]time.Duration{}
	for _, a := range t.arms {
		before[a.stack] = a.cpu()
	}
	for i := range *rounds {
		for j := range t.arms {
			// Each round starts one arm further on, so that none always runs first.
			if err := l.round(t.arms[(i+j)%len(t.arms)]); err != nil {
				return err
			}
		}
	}
	if t.settles {
		if err := l.sleep(*settle); err != nil {
			return err
		}
	}
	for _, a := range t.arms {
		t.rows = append(t.rows, t.row(a, a.cpu()-before[a.stack]))
	}
	t.print()
	l.tables = append(l.tables, t)
	return l.profile(t.arms)
}

func (l *lab) round(a *arm) error {
	cpu, start := a.cpu(), time.Now()
	times, err := a.run(l, during(*length))
	if err != nil {
		return err
	}
	n := len(times)
	a.rounds = append(a.rounds, round{
		calls: n, perSecond: float64(n) / time.Since(start).Seconds(), cpu: a.cpu() - cpu,
		p50: times[n/2], p99: times[n*99/100], megabytes: a.megabytes(),
	})
	return nil
}

// row sums an arm up. total is all that its stack has spent since the warm-up, perhaps for other arms too.
func (t *table) row(a *arm, total time.Duration) row {
	stackCalls, stackCPU := 0, time.Duration(0)
	for _, other := range t.arms {
		if other.stack == a.stack {
			calls, cpu := other.sum()
			stackCalls, stackCPU = stackCalls+calls, stackCPU+cpu
		}
	}
	putOff, per := micros(total-stackCPU)/float64(stackCalls), float64(t.per)
	calls, cpu := a.sum()
	return row{
		name:      a.name,
		cpu:       (putOff + a.median(func(r round) float64 { return micros(r.cpu) / float64(r.calls) })) / per,
		mean:      (putOff + micros(cpu)/float64(calls)) / per,
		perSecond: a.median(func(r round) float64 { return r.perSecond }) * per,
		p50:       a.median(func(r round) float64 { return micros(r.p50) }),
		p99:       a.median(func(r round) float64 { return micros(r.p99) }),
		megabytes: a.median(func(r round) float64 { return r.megabytes }),
	}
}

func (a *arm) sum() (calls int, cpu time.Duration) {
	for _, r := range a.rounds {
		calls, cpu = calls+r.calls, cpu+r.cpu
	}
	return calls, cpu
}

func (a *arm) median(of func(round) float64) float64 {
	var values []float64
	for _, r := range a.rounds {
		values = append(values, of(r))
	}
	return median(values)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func (l *lab) profile(arms []*arm) error {
	for _, a := range arms {
		if *profiles == "" || a.admin == "" {
			continue
		}
		seconds := max(1, int(length.Seconds()))
		var profile []byte
		var group errgroup.Group
		group.Go(func() (err error) {
			profile, err = a.get(fmt.Sprint("/debug/pprof/profile?seconds=", seconds))
			return err
		})
		_, err := a.run(l, during(time.Duration(seconds)*time.Second))
		if err := errors.Join(err, group.Wait(), os.MkdirAll(*profiles, 0o755)); err != nil {
			return err
		}
		file := filepath.Join(*profiles, regexp.MustCompile(`\W+`).ReplaceAllString(l.scenario.name+"-"+a.name, "-")+".prof")
		if err := os.WriteFile(file, profile, 0o644); err != nil {
			return err
		}
		fmt.Fprintln(os.Stderr, "wrote", file)
	}
	return nil
}
