//go:build unix

package store_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"syscall"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/pgtest"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/store/storetest"
	"github.com/hopguard/hopguard/tokens"
)

var (
	ctx    = context.Background()
	stored = flag.Int("stored", 1_000_000, "calls in the store that benchmarks fill")
)

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func cpuTime() time.Duration {
	var u syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u) // fails only on a bad argument
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

func newKeys(b *testing.B) *tokens.Keyring {
	secrets, err := tokens.NewSecrets()
	check(b, err)
	k, err := tokens.NewKeyring(secrets)
	check(b, err)
	return k
}

func serve(b *testing.B, o store.Options, k *tokens.Keyring) *store.Store {
	o.Serving, o.Secret = true, "a secret for benchmarks"
	s, err := store.Open(ctx, o)
	check(b, err)
	b.Cleanup(func() { check(b, s.Close()) })
	s.SetSigner(k)
	return s
}

func oneCall(s *store.Store, before, after store.Change) error {
	var holder call.Key
	if len(after.Tasks) > 0 {
		holder = after.Tasks[0].Owner
	}
	_, err := s.Lookup(ctx, store.Query{Holders: []call.Key{holder}})
	return errors.Join(err, s.Commit(ctx, before), s.Commit(ctx, after))
}

// BenchmarkCall is the store's part of a call that makes a task, from 32
// callers. It counts the indexing and signing that are put off, so run it with
// -benchtime 131072x or more.
func BenchmarkCall(b *testing.B) {
	k := newKeys(b)
	run := func(b *testing.B, o store.Options, first int) {
		changes := make([][2]store.Change, b.N)
		for i := range changes {
			changes[i][0], changes[i][1] = storetest.Changes(first + i)
		}
		s := serve(b, o, k)
		runtime.GC()
		b.ReportAllocs()
		b.ResetTimer()
		start := cpuTime()
		check(b, storetest.Run(32, b.N, func(i int) error { return oneCall(s, changes[i][0], changes[i][1]) }))
		check(b, s.Close())
		b.ReportMetric(float64((cpuTime()-start).Nanoseconds())/1e3/float64(b.N), "cpu-µs/op")
	}
	b.Run("empty", func(b *testing.B) { run(b, store.Options{Dir: b.TempDir()}, 0) })

	full, next := store.Options{Dir: b.TempDir()}, 0
	b.Run("full", func(b *testing.B) {
		if next == 0 {
			s := serve(b, full, k)
			check(b, storetest.Run(512, *stored, func(i int) error {
				before, after := storetest.Changes(i)
				return oneCall(s, before, after)
			}))
			check(b, s.Close())
			next = *stored
		}
		run(b, full, next)
		next += b.N
	})
	b.Run("postgres", func(b *testing.B) { run(b, store.Options{Database: pgtest.URL(b)}, 0) })
}

func BenchmarkLog(b *testing.B) {
	b.Run("sqlite", func(b *testing.B) { benchmarkLog(b, store.Options{Dir: b.TempDir()}) })
	b.Run("postgres", func(b *testing.B) { benchmarkLog(b, store.Options{Database: pgtest.URL(b)}) })
}

func benchmarkLog(b *testing.B, o store.Options) {
	k := newKeys(b)
	s := serve(b, o, k)
	storetest.Fill(b, s, *stored)
	middle := storetest.Call(*stored / 6 * 3)
	measure := func(name, unit string, do func() (int, error)) {
		b.Run(name, func(b *testing.B) {
			runtime.GC()
			stop := watchHeap(b)
			start, n := cpuTime(), 0
			for b.Loop() {
				var err error
				if n, err = do(); err != nil || n == 0 {
					b.Fatalf("%d %s, error %v", n, unit, err)
				}
			}
			b.ReportMetric((cpuTime()-start).Seconds()*1e3/float64(b.N), "cpu-ms/op")
			b.ReportMetric(float64(n), unit)
			b.ReportMetric(float64(n*b.N)/b.Elapsed().Seconds(), unit+"/s")
			stop()
		})
	}
	for _, c := range []struct {
		name string
		audit.Filter
	}{
		{"newest", audit.Filter{Last: 100}},
		{"subject", audit.Filter{Subject: middle.Subject}},
		{"decision", audit.Filter{Decision: audit.Deny}},
		{"reason-newest", audit.Filter{Reason: "policy_denied", Last: 100}},
		{"agent-minute", audit.Filter{Agent: "payments", Since: middle.Time, Until: middle.Time.Add(time.Minute)}},
		{"task", audit.Filter{Task: middle.Task}},
	} {
		measure("list/"+c.name, "calls", func() (n int, err error) {
			for _, err = range s.Calls(ctx, c.Filter) {
				n++
			}
			return n, err
		})
	}
	measure("show", "calls", func() (int, error) {
		records, err := s.Chains(ctx, middle.Task)
		return len(records), err
	})
	measure("edges", "edges", func() (int, error) {
		edges, err := s.Edges(ctx, audit.Filter{})
		return len(edges), err
	})

	verifier := func() *audit.Verifier {
		v, err := audit.NewVerifier(k.JWKS())
		check(b, err)
		return v
	}
	report, err := s.Verify(ctx, verifier())
	check(b, err)
	records := int(report.Records)
	measure("verify", "records", func() (int, error) {
		_, err := s.Verify(ctx, verifier())
		return records, err
	})
	measure("export", "records", func() (int, error) { return records, s.Export(ctx, io.Discard) })
	measure("csv", "calls", func() (int, error) { return *stored, audit.WriteCSV(io.Discard, s.Calls(ctx, audit.Filter{})) })

	export, err := os.Create(filepath.Join(b.TempDir(), "export.jsonl"))
	check(b, err)
	defer export.Close()
	check(b, s.Export(ctx, export))
	measure("verify-export", "records", func() (int, error) {
		_, err := audit.VerifyExport(io.NewSectionReader(export, 0, 1<<62), verifier())
		return records, err
	})
}

// watchHeap reports the most live heap that it sees until it is stopped.
func watchHeap(b *testing.B) (stop func()) {
	done, peak := make(chan struct{}), make(chan uint64)
	go func() {
		sample, most := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, uint64(0)
		for tick := time.Tick(50 * time.Millisecond); ; {
			metrics.Read(sample)
			most = max(most, sample[0].Value.Uint64())
			select {
			case <-tick:
			case <-done:
				peak <- most
				return
			}
		}
	}()
	return func() {
		close(done)
		b.ReportMetric(float64(<-peak>>20), "heap-MB")
	}
}
