// Package store keeps hopguard's state in SQLite or PostgreSQL: who owns each
// task, expiring marks, encrypted documents, and the audit log.
//
// Calls use Lookup and Commit (calls.go). One goroutine carries those out in groups,
// so that they share a sync (queue.go). On PostgreSQL a group is one round trip
// (direct.go). On SQLite it is one row of a backlog, which reaches the tables later
// (backlog.go).
package store

import (
	"cmp"
	"context"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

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
	// background. On SQLite only one process at a time can use tasks or marks,
	// and one that serves is that process from the start.
	Serving   bool
	Retention time.Duration // of audit records, ended tasks and unused contexts; 0 keeps all
	// DocsOnly is for a command that uses nothing but documents. It leaves an older
	// store as it is, so that the older proxy can go on serving from it.
	DocsOnly bool
	Log      *slog.Logger
}

// A Store is safe for concurrent use.
type Store struct {
	witnesses string // how the path of each witness starts; "" on PostgreSQL

	db        *database
	log       *slog.Logger
	serving   bool
	process   string // tells its leases from those of other processes
	retention time.Duration
	box       cipher.AEAD
	key       audit.Key

	sets    setCaches
	queue   queue
	keeper  keeper
	backlog *backlog // the keeper on SQLite; otherwise nil

	probes       singleflight.Group
	commitFailed atomic.Bool // since the last probe began

	// A process writes two hash chains, since Put does not go through the queue.
	queueChain audit.HashChain
	putMu      sync.Mutex
	putChain   audit.HashChain

	signer    atomic.Pointer[audit.Signer]
	announced atomic.Value // the last checkpoint that was logged
	blockSize int
	unsigned  atomic.Int64 // about how many records no checkpoint covers
	blockFull chan struct{}
	// tamperedWriters are those whose unsigned records failed their check. They are never signed, nor added to.
	tamperedWriters sync.Map

	stop                  context.CancelFunc
	maintenance, queueing sync.WaitGroup
	closing               sync.Once
}

// Open opens the store, creating or migrating it as needed.
func Open(ctx context.Context, o Options) (*Store, error) {
	s := &Store{
		log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), serving: o.Serving, retention: o.Retention,
		process: rand.Text(), sets: newSetCaches(), blockSize: 8192, blockFull: make(chan struct{}, 1),
	}
	s.queue.wake = make(chan struct{}, 1)
	var err error
	if o.Database == "" {
		s.witnesses = filepath.Join(o.Dir, "witness-")
		s.db, o.Secret, err = openSQLite(ctx, o, s.log)
		s.backlog = newBacklog(s.db, &s.queue)
		s.keeper = s.backlog
	} else {
		s.db, err = openPostgres(ctx, o, s.log)
		s.keeper = &direct{s.db, &s.queue}
	}
	if err != nil {
		return nil, err
	}
	s.box, s.key, err = deriveKeys(o.Secret)
	if err == nil && o.Serving && s.backlog != nil {
		err = s.backlog.load()
	}
	if err == nil {
		s.queue.idler, err = newIdler()
	}
	if err != nil {
		return nil, errors.Join(err, s.db.close())
	}
	if o.Serving && s.backlog != nil {
		s.warn("end the leases of the process before", s.endAllLeases(ctx))
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	s.queueing.Go(s.serveQueue)
	if o.Serving {
		s.maintenance.Go(func() { s.keepSigning(background) })
		s.maintenance.Go(func() { s.keepPruning(background) })
	}
	if o.Serving && s.backlog != nil {
		s.maintenance.Go(func() { s.keepFlushing(background) })
	}
	return s, nil
}

// SetSigner gives the store the key for checkpoints. It signs none until then.
func (s *Store) SetSigner(signer audit.Signer) { s.signer.Store(&signer) }

// Close finishes what is queued, and signs what this process recorded.
func (s *Store) Close() (err error) {
	s.closing.Do(func() {
		s.stop()
		s.maintenance.Wait()
		if s.backlog != nil && s.backlog.recentBytes() > 0 {
			s.warn("flush the backlog", s.backlog.flush())
		}
		s.queue.close()
		s.queueing.Wait()
		if s.serving || s.unsigned.Load() > 0 {
			ctx, cancel := context.WithTimeout(context.Background(), timeout)
			defer cancel()
			// The records are durable either way, and the next process signs them.
			s.warn("sign a checkpoint", s.signAndAnnounce(ctx))
			if s.serving {
				s.warn("end the leases of its writers", s.endLeases(ctx))
			}
		}
		err = errors.Join(s.queue.idler.close(), s.db.close())
	})
	return err
}

func (s *Store) keepSigning(ctx context.Context) {
	for tick := time.Tick(10 * time.Second); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-s.blockFull:
			s.warn("sign a checkpoint", s.signBlocks(ctx, false))
		case <-tick:
			s.warn("renew the leases of its writers", s.renewLeases(ctx, time.Now()))
			s.warn("sign a checkpoint", s.signAndAnnounce(ctx))
		}
	}
}

func (s *Store) keepFlushing(ctx context.Context) {
	for tick := time.Tick(time.Minute); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-s.backlog.full:
			s.warn("flush the backlog", s.backlog.flushOver(s.backlog.flushAt))
		case <-tick:
			s.warn("flush the backlog", s.backlog.flush())
		}
	}
}

func (s *Store) keepPruning(ctx context.Context) {
	for next := time.After(time.Second); ctx.Err() == nil; next = time.After(10 * time.Minute) {
		select {
		case <-ctx.Done():
		case <-next:
			s.warn("sweep expired state", s.sweep(ctx, time.Now()))
			s.warn("prune the audit log", s.pruneLog(ctx, time.Now()))
			s.warn("prune captured requests", s.pruneCaptures(ctx, time.Now()))
			s.warn("prune tasks", s.pruneTasks(ctx, time.Now()))
			s.warn("prune sets of sources", s.pruneSets(ctx))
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
