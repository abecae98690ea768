//go:build linux

// Command bench measures what hopguard costs, beside what else could stand in its place:
//
//	go run ./bench [flags] [scenario ...]
//
// It builds and starts each contender itself, on loopback, and pins it to other
// CPUs than the load and the agent. Rounds are interleaved, so that a machine
// whose speed drifts treats all alike: compare figures within one run only.
//
// A contender's CPU is the user and system time of all its processes. What it
// spends between its rounds, and while it settles after the last, is work that
// it put off, and is spread over all its calls. Since a median could still hide
// work that comes in rare lumps, a target must hold for the mean too.
//
// It needs Linux. The baseline needs Debian's nginx and libnginx-mod-http-js,
// and the postgres scenario needs postgresql.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

var (
	rounds    = flag.Int("rounds", 9, "rounds for each contender")
	length    = flag.Duration("round", 3*time.Second, "length of a round")
	settle    = flag.Duration("settle", 65*time.Second, "wait for work that was put off; hopguard indexes once a minute at least")
	soakTime  = flag.Duration("soak", 10*time.Minute, "length of the soak")
	shrink    = flag.Int("shrink", 1, "divide the numbers of agents, users, tasks and open streams by this")
	smoke     = flag.Bool("smoke", false, "only show that the scenarios run: short, small, and no measure of anything")
	loadCPUs  = flag.String("load-cpus", "0", "CPUs of the load and the agent, as taskset lists them")
	proxyCPUs = flag.String("proxy-cpus", "1", "CPUs of the contenders")
	prebuilt  = flag.String("hopguard", "", "measure this `binary` (default: build the checkout)")
	folder    = flag.String("dir", "/var/tmp", "`folder` for the contenders' data, on a disk where fsync means something")
	profiles  = flag.String("profile", "", "play one more round of each hopguard, and write its CPU profile to this `folder`")
	chartFile = flag.String("chart", "", "write the CPU figures to this SVG `file`")
	stdioFlag = flag.Bool("stdio", false, "be the MCP server on stdio")
	bareFlag  = flag.String("bare", "", "be the bare proxy, at this `address`, of the URL given as the argument")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: go run ./bench [flags] [scenario ... | all]\n\nscenarios (default call and tool):")
		for _, s := range scenarios {
			fmt.Fprintf(os.Stderr, "  %-9s %s\n", s.name, s.about)
		}
		fmt.Fprintln(os.Stderr, "\nflags:")
		flag.PrintDefaults()
	}
	flag.Parse()
	if *smoke {
		*rounds, *length, *settle, *soakTime, *shrink = 1, 300*time.Millisecond, 0, time.Second, 100
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	switch {
	case *stdioFlag:
		stop()
		err = serveStdio()
	case *bareFlag != "":
		stop()
		err = serveBare(*bareFlag, flag.Arg(0))
	default:
		err = play(ctx, flag.Args())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func play(ctx context.Context, names []string) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	if min(*rounds, *shrink) < 1 || *length <= 0 {
		return fmt.Errorf("-rounds, -round and -shrink must be above zero")
	}
	l, err := newLab(ctx, chosen)
	if err != nil {
		return err
	}
	defer l.close()
	fmt.Printf("%s; %d rounds of %s; load on CPU %s, contenders on CPU %s\n", machine(), *rounds, *length, *loadCPUs, *proxyCPUs)
	for _, s := range chosen {
		fmt.Printf("\n## %s: %s\n\n", s.name, s.about)
		l.scenario = s
		err := s.play(l)
		if err != nil {
			return fmt.Errorf("%s: %w%s", s.name, err, l.logs())
		}
		l.stopAll()
	}
	if *chartFile != "" {
		return os.WriteFile(*chartFile, chart(l.tables), 0o644)
	}
	return nil
}

func choose(names []string) (chosen []scenario, err error) {
	if len(names) == 0 {
		return scenarios[:2], nil
	}
	for _, name := range names {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
		switch {
		case name == "all":
			chosen = append(chosen, scenarios...)
		case i < 0:
			return nil, fmt.Errorf("there is no scenario %q\nhint: -help lists them, and flags go first", name)
		default:
			chosen = append(chosen, scenarios[i])
		}
	}
	return chosen, nil
}
