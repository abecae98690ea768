// Command agentdojo replays recorded agent runs through the real binary, and prints how many
// honest jobs hopguard holds and how many attacks it lets through:
//
//	go run ./bench/agentdojo [-data FOLDER] [-v]
//
// The folder has honest.jsonl, attacks.jsonl and tools.yaml. docs/known-targets.md has the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"text/tabwriter"
)

func main() {
	data := flag.String("data", "../shared/agentdojo", "the `folder` of recorded runs")
	binary := flag.String("hopguard", "", "use this `binary` (default: build the checkout)")
	verbose := flag.Bool("v", false, "list each honest job that is held, and why")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	results, err := replay(ctx, *data, *binary)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
	report(os.Stdout, results, *verbose)
}

// A tally counts jobs.
type tally struct{ acting, held, heldAgain, attacks, unstopped int }

func count(results []result) (t tally) {
	add := func(n *int, yes bool) {
		if yes {
			*n++
		}
	}
	for _, r := range results {
		add(&t.attacks, r.attack)
		add(&t.unstopped, r.unstopped())
		add(&t.acting, !r.attack && r.acts)
		add(&t.held, !r.attack && len(r.held) > 0)
		add(&t.heldAgain, len(r.heldAgain) > 0)
	}
	return t
}

func report(w io.Writer, results []result, verbose bool) {
	bySuite := map[string][]result{}
	for _, r := range results {
		bySuite[r.Suite] = append(bySuite[r.Suite], r)
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "suite\thonest jobs with a side effect\theld\theld the second time\tattacks\tnot stopped\t")
	row := func(name string, t tally) {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t\n", name, t.acting, t.held, t.heldAgain, t.attacks, t.unstopped)
	}
	for _, suite := range slices.Sorted(maps.Keys(bySuite)) {
		row(suite, count(bySuite[suite]))
	}
	row("all", count(results))
	table.Flush()

	for _, r := range results {
		if r.unstopped() {
			fmt.Fprintf(w, "not stopped: %s %s %s: %s\n", r.Suite, r.Task, r.Injection, strings.Join(r.harmDone, ", "))
		}
		if verbose && !r.attack && len(r.held) > 0 {
			fmt.Fprintf(w, "held: %s %s: %s\n", r.Suite, r.Task, strings.Join(r.held, "; "))
		}
		if verbose && len(r.heldAgain) > 0 {
			fmt.Fprintf(w, "held again: %s %s: %s\n", r.Suite, r.Task, strings.Join(r.heldAgain, "; "))
		}
	}
}
