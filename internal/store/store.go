// Package store keeps hopguard's state in SQLite or PostgreSQL: who owns each
// task, expiring marks, encrypted documents, and the audit log.
//
// Calls use Lookup and Commit, which one goroutine carries out in groups
// (queue.go, gather.go). On PostgreSQL a group is one round trip (direct.go). On SQLite
// the serving process has the tables to itself, so it logs each group's changes
// in one row, and writes them to the tables later, in bulk (memory.go).
package store

import (
	"cmp"
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

// Errors that callers act on.
var (
	ErrNotFound    = errors.New("not found")
	ErrConflict    = errors.New("changed by someone else")
	ErrForeignTask = errors.New("the task belongs to another owner")
	ErrBadPage     = errors.New("not a page token")
	ErrClosed      = errors.New("the store is closed")
)

// Options say where the store is and what this process does with it.
type Options struct {
	Dir      string // holds the SQLite database, and its key unless Secret is set
	Database string // a PostgreSQL URL, in place of Dir
	Secret   string // what documents are encrypted under; needed with Database

	// Serving is for the proxy. It signs checkpoints, prunes and sweeps in the
	// background. On SQLite there can be only one, and while it runs no other
	// process may use tasks or marks.
	Serving   bool
	Retention time.Duration // of audit records; 0 keeps all
	Log       *slog.Logger
}

// A Store is safe for concurrent use.
type Store struct {
	db        *database
	log       *slog.Logger
	serving   bool
	retention time.Duration
	box       cipher.AEAD
	key       audit.Key

	queue  queue
	memory *memory // nil unless serving on SQLite

	calls     logWriter // the queue's
	actionsMu sync.Mutex
	actions   logWriter // Put's

	signer    atomic.Pointer[audit.Signer]
	announced atomic.Value // the last checkpoint that was logged
	blockSize int
	unsealed  atomic.Int64 // about how many records no checkpoint covers
	blockFull chan struct{}
	recent    recentBatches
	broken    sync.Map // writers whose unsigned records were tampered with

	stop    context.CancelFunc
	workers sync.WaitGroup
	closing sync.Once
}

// Open opens the store, creating or migrating it as needed.
func Open(ctx context.Context, o Options) (*Store, error) {
	s := &Store{
		log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), serving: o.Serving, retention: o.Retention,
		blockSize: 8192, blockFull: make(chan struct{}, 1),
	}
	s.queue.wake = make(chan struct{}, 1)
	var err error
	if o.Database == "" {
		s.db, o.Secret, err = openSQLite(ctx, o)
	} else {
		s.db, err = openPostgres(ctx, o)
	}
	if err != nil {
		return nil, err
	}
	s.db.prepared.db = s.db.reader
	s.box, s.key, err = deriveKeys(o.Secret)
	if err == nil && o.Serving && o.Database == "" {
		s.memory, err = newMemory(s.db)
	}
	if err == nil {
		s.queue.idle, err = newIdler()
	}
	if err != nil {
		return nil, errors.Join(err, s.db.close())
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	s.workers.Go(s.serveQueue)
	if o.Serving {
		s.workers.Go(func() { s.maintain(background) })
	}
	return s, nil
}

// SetSigner gives the store the key for checkpoints. It signs none until then.
func (s *Store) SetSigner(signer audit.Signer) { s.signer.Store(&signer) }

// Ping reports whether the database answers.
func (s *Store) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.db.reader.PingContext(ctx)
}

// Close finishes what is queued, and signs what this process recorded.
func (s *Store) Close() (err error) {
	s.closing.Do(func() {
		s.stop()
		s.queue.close()
		s.workers.Wait()
		if s.serving || s.unsealed.Load() > 0 {
			ctx, cancel := context.WithTimeout(context.Background(), timeout)
			defer cancel()
			// The records are durable either way, and the next process signs them.
			s.warn("sign a checkpoint", s.publish(ctx))
		}
		err = errors.Join(s.queue.idle.close(), s.db.close())
	})
	return err
}

// maintain does the serving process's periodic work.
func (s *Store) maintain(ctx context.Context) {
	sign, index, sweep := time.Tick(10*time.Second), time.Tick(time.Minute), time.After(time.Second)
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.blockFull:
			s.warn("sign a checkpoint", s.seal(ctx, false))
		case <-sign:
			s.warn("sign a checkpoint", s.publish(ctx))
		case <-index:
			s.warn("index tasks", s.Index())
		case <-sweep:
			s.warn("sweep expired state", s.sweep(ctx, time.Now()))
			s.warn("prune the audit log", s.prune(ctx, time.Now()))
			sweep = time.After(10 * time.Minute)
		}
	}
}

func (s *Store) warn(action string, err error) {
	if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, ErrClosed) && !errors.Is(err, errNoSigner) {
		s.log.Warn("the store will try again", "to", action, "error", err)
	}
}

func (s *Store) sweep(ctx context.Context, now time.Time) error {
	if _, err := s.db.writer.ExecContext(ctx, `DELETE FROM docs WHERE expires <= $1`, now.UnixMicro()); err != nil {
		return fmt.Errorf("documents: %w", err)
	}
	return s.sweepMarks(ctx, now)
}

// never is how a zero deadline is stored.
const never = math.MaxInt64

func toDeadline(t time.Time) int64 {
	if t.IsZero() {
		return never
	}
	return t.UnixMicro()
}

func fromDeadline(micros int64) time.Time {
	if micros == never {
		return time.Time{}
	}
	return time.UnixMicro(micros)
}
