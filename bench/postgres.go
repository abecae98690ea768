//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

// Both replicas run on the contenders' CPUs. Give those more than one to see them scale.
func postgres(l *lab) error {
	var arms []*arm
	for _, replicas := range []int{1, 2} {
		db, url, err := l.database()
		if err != nil {
			return err
		}
		a := &arm{name: []string{1: "one replica", 2: "two replicas"}[replicas], load: l.smallCalls(l.users)}
		for range replicas {
			s, err := l.guard(onDatabase(plain, url))
			if err != nil {
				return err
			}
			if a.stack == nil {
				a.stack = s
			} else {
				a.others, a.pids = append(a.others, s.address), append(a.pids, s.pids...)
			}
		}
		a.pids = append(a.pids, db.pids...)
		arms = append(arms, a)
	}
	if err := l.compare(&table{settles: true, arms: arms}); err != nil {
		return err
	}
	l.stopAll()
	return roundTrips(l)
}

func onDatabase(c setup, url string) setup {
	c.top = fmt.Sprintf("public_url: http://127.0.0.1\ndatabase: %q\nsecret: known-to-every-replica\n", url)
	return c
}

func roundTrips(l *lab) error {
	db, url, err := l.database()
	if err != nil {
		return err
	}
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer relay.Close()
	var trips atomic.Int64
	go countTrips(relay, db.address, &trips)
	guard, err := l.guard(onDatabase(chained, strings.Replace(url, db.address, relay.Addr().String(), 1)))
	if err != nil {
		return err
	}
	hops, err := l.hopTokens(guard)
	if err != nil {
		return err
	}
	// hopguard polls for revocations, keys and deliveries, however many calls there are.
	trips.Store(0)
	if err := l.sleep(*length); err != nil {
		return err
	}
	idle := trips.Load()
	fmt.Printf("With no calls: %.0f round trips a second, which are left out below.\n\n", float64(idle)/length.Seconds())
	fmt.Println("| load | round trips for each call | target |\n|---|--:|---|")
	for _, kind := range []struct {
		name, agent string
		tokens      []string
	}{
		{"first hop", "small-2", l.users},
		{"first hop, to an agent that may call others", "small", l.users},
		{"delegated hop, to an agent that may call others", "small", hops},
	} {
		for _, callers := range []int{1, 32} {
			a := &arm{name: fmt.Sprintf("%s, %d at a time", kind.name, callers), stack: guard, load: sends(callers, jsonRPC, kind.tokens, lastWords, kind.agent)}
			if _, err := a.run(l, times(200)); err != nil { // statements are prepared on first use
				return err
			}
			trips.Store(0)
			made, err := a.run(l, during(*length))
			if err != nil {
				return err
			}
			each := float64(trips.Load()-idle) / float64(len(made))
			fmt.Printf("| %s | %.2f | %s |\n", a.name, each, verdict(math.Round(10*each)/10, 3))
		}
	}
	return nil
}

// countTrips relays connections, and counts each time that a client speaks after the server has.
func countTrips(l net.Listener, server string, trips *atomic.Int64) {
	for {
		client, err := l.Accept()
		if err != nil {
			return
		}
		upstream, err := net.Dial("tcp", server)
		if err != nil {
			client.Close()
			continue
		}
		var asking atomic.Bool
		relay := func(to, from net.Conn, before func()) {
			defer to.Close()
			io.Copy(watched{to, before}, from) //nolint:errcheck // either end's closing ends it
		}
		go relay(client, upstream, func() { asking.Store(false) })
		go relay(upstream, client, func() {
			if !asking.Swap(true) {
				trips.Add(1)
			}
		})
	}
}

type watched struct {
	to     io.Writer
	before func()
}

func (w watched) Write(p []byte) (int, error) {
	w.before()
	return w.to.Write(p)
}

// database starts a new PostgreSQL with its default settings, fsync included.
func (l *lab) database() (_ *stack, url string, err error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(found) == 0 {
		return nil, "", errors.New("PostgreSQL is not installed\nhint: apt-get install postgresql")
	}
	password := newID() + newID()
	s, err := l.newStack(map[string]string{"password": password})
	if err != nil {
		return nil, "", err
	}
	var as []string
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		as = []string{"setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"}
		_, err := l.output("chown", "-R", "nobody", s.dir)
		if err := errors.Join(err, os.Chmod(l.dir, 0o711)); err != nil {
			return nil, "", err
		}
	}
	bin := found[len(found)-1]
	line := slices.Concat(as, []string{bin + "/initdb", "-D", "data", "-U", "hopguard", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "--no-sync"})
	initdb := exec.CommandContext(l.ctx, line[0], line[1:]...)
	initdb.Dir = s.dir
	if out, err := initdb.CombinedOutput(); err != nil {
		return nil, "", fmt.Errorf("initdb: %w\n%s", err, out)
	}
	host, port, _ := net.SplitHostPort(s.address)
	if err := l.spawn(s, nil, slices.Concat(as, []string{bin + "/postgres", "-D", "data", "-h", host, "-p", port, "-k", ""})...); err != nil {
		return nil, "", err
	}
	url = "postgres://hopguard:" + password + "@" + s.address + "/postgres?sslmode=disable"
	return s, url, l.await(s, func() bool {
		conn, err := pgx.Connect(l.ctx, url)
		return err == nil && conn.Close(l.ctx) == nil
	})
}
