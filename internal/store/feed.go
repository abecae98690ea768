package store

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/hopguard/hopguard/internal/audit"
)

// A Cursor says, for each writer, how far a Feed has come. It goes by position and not by
// time: a call may end long after later ones, and replicas commit in no common order.
type Cursor map[int64]Progress

// Progress is how far a Feed has come in one writer's chain.
type Progress struct {
	Read int64  `json:"read"` // the last record
	Tag  []byte `json:"tag"`  // of that record, by which another log is told from this one
	// Settled is the last record up to which the calls that never ended have been given too.
	Settled int64 `json:"settled"`
}

// A Feed gives each call once, when its outcome is first on record. A call
// that was cut short by the death of its proxy is given as it last stood.
type Feed struct {
	Filter audit.Filter
	Cursor Cursor
	Give   func(*audit.Record) error
	// Pause is called now and then, and on catching up, when Cursor covers all that has been given.
	Pause func() error

	given   int             // since the last Pause
	format1 map[string]bool // the calls given so far whose records cannot say that they amend another
}

// pauseEvery bounds what a reader that is killed is given again, but for the rest of one commit.
const pauseEvery = 256

// ErrOtherLog means that a Cursor has read records which the log does not have.
var ErrOtherLog = errors.New("it has read records that are not in this log: it is for another store, or the store was restored from a backup")

// CheckCursor returns ErrOtherLog if c cannot be used. Going on from it would skip calls without a word.
func (s *Store) CheckCursor(ctx context.Context, c Cursor) error {
	return s.db.snapshot(ctx, func(tx querier) error {
		var d newBlock
		if _, err := s.startBlock(ctx, tx, &d); err != nil {
			return err
		}
		for writer, p := range c {
			at, found, same := audit.At(writer, p.Read), false, false
			err := query(ctx, tx, scanBatch(func(b audit.Batch) error {
				found = true
				return b.Each(func(e *audit.Entry) error {
					same = same || e.Position == at && bytes.Equal(e.Tag(), p.Tag)
					return nil
				})
			}), `SELECT `+batchColumns+` FROM audit_batches WHERE first > $1 AND first <= $2 ORDER BY first DESC LIMIT 1`, int64(audit.At(writer, 0)), int64(at))
			if err != nil {
				return err
			}
			if pruned := !found && writer <= d.PrunedWriter; !same && !pruned {
				return ErrOtherLog
			}
		}
		return nil
	})
}

// GivePast gives what Calls would return for the feed's filter, and moves its cursor to the end of the log.
func (s *Store) GivePast(ctx context.Context, f *Feed) error {
	var log *audit.Log
	err := s.db.snapshot(ctx, func(tx querier) error {
		ends, err := lastBatches(ctx, tx)
		if err != nil {
			return err
		}
		for writer, last := range ends {
			f.Cursor[writer] = Progress{Read: last.Seq(), Settled: last.Seq()}
		}
		log, err = s.readLog(ctx, tx)
		return err
	})
	if err != nil {
		return err
	}
	for r, err := range log.Calls(f.Filter) {
		if err == nil {
			err = f.Give(r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Follow calls CatchUp until ctx ends.
func (s *Store) Follow(ctx context.Context, f *Feed) error {
	for tick := time.Tick(250 * time.Millisecond); ; {
		if err := s.CatchUp(ctx, f); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick:
		}
	}
}

// CatchUp gives the calls that have ended since the feed's cursor, and moves that on.
func (s *Store) CatchUp(ctx context.Context, f *Feed) error {
	var ends map[int64]audit.Position
	var alive map[int64]bool
	err := s.db.snapshot(ctx, func(tx querier) (err error) {
		ends, err = lastBatches(ctx, tx)
		if err != nil {
			return err
		}
		alive, err = leased(ctx, tx, time.Now())
		return err
	})
	if err != nil {
		return err
	}
	maps.DeleteFunc(f.Cursor, func(writer int64, _ Progress) bool { return ends[writer] == 0 }) // all pruned
	for _, writer := range slices.Sorted(maps.Keys(ends)) {
		err = s.giveEnded(ctx, f, ends[writer])
		if p := f.Cursor[writer]; err == nil && !alive[writer] && p.Settled < p.Read {
			err = s.giveAbandoned(ctx, f, writer)
		}
		if err != nil {
			break
		}
	}
	return errors.Join(err, f.Pause())
}

// giveEnded reads one chain up to the batch that starts at last.
func (s *Store) giveEnded(ctx context.Context, f *Feed, last audit.Position) error {
	writer := last.Writer()
	if last.Seq() <= f.Cursor[writer].Read {
		return nil
	}
	return batches(ctx, s.db.reader, audit.At(writer, f.Cursor[writer].Read), last, func(b audit.Batch) error {
		p := f.Cursor[writer]
		if p.Tag != nil && b.First.Seq() > p.Read+1 {
			s.log.Warn("retention has pruned records before the cursor reached them", "writer", writer, "records", b.First.Seq()-p.Read-1)
		}
		err := b.Each(func(e *audit.Entry) error {
			p.Read, p.Tag = e.Position.Seq(), e.Tag()
			if e.Pending() {
				return nil
			}
			r := e.Record()
			if r.Amends || b.Format == 1 && f.givenBefore(r.Call) {
				return nil
			}
			if err := s.fillTaint(ctx, r); err != nil {
				return err
			}
			return f.give(r)
		})
		if err != nil {
			return err
		}
		f.Cursor[writer] = p
		if f.given < pauseEvery {
			return nil
		}
		f.given = 0
		return f.Pause()
	})
}

func (f *Feed) givenBefore(call string) bool {
	if f.format1 == nil {
		f.format1 = map[string]bool{}
	}
	before := f.format1[call]
	f.format1[call] = true
	return before
}

func (f *Feed) give(r *audit.Record) error {
	if !f.Filter.Match(r) {
		return nil
	}
	f.given++
	return f.Give(r)
}

// giveAbandoned gives the calls that a dead writer began and did not end. Their targets may have acted.
func (s *Store) giveAbandoned(ctx context.Context, f *Feed, writer int64) error {
	p, open := f.Cursor[writer], map[string]*audit.Record{}
	err := batches(ctx, s.db.reader, audit.At(writer, p.Settled), audit.At(writer, p.Read), func(b audit.Batch) error {
		return b.Each(func(e *audit.Entry) error {
			if r := e.Record(); e.Pending() {
				open[r.Call] = r
			} else {
				delete(open, r.Call)
			}
			return nil
		})
	})
	if err == nil && len(open) > 0 {
		err = s.giveIfLatest(ctx, f, open)
	}
	if err == nil {
		p.Settled = p.Read
		f.Cursor[writer] = p
	}
	return err
}

// giveIfLatest leaves out the calls that went on in another chain, as one that spends does.
func (s *Store) giveIfLatest(ctx context.Context, f *Feed, open map[string]*audit.Record) error {
	log, err := s.currentLog(ctx)
	if err != nil {
		return err
	}
	for _, call := range slices.Sorted(maps.Keys(open)) {
		r := open[call]
		if err := s.fillTaint(ctx, r); err != nil {
			return err
		}
		for latest, err := range log.Calls(audit.Filter{Call: call, Since: r.Time, Until: r.Time.Add(1)}) {
			if err == nil && reflect.DeepEqual(latest, r) {
				err = f.give(r)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// lastBatches returns where the last batch starts of each writer that has one.
func lastBatches(ctx context.Context, q querier) (map[int64]audit.Position, error) {
	last := map[int64]audit.Position{}
	return last, query(ctx, q, func(row scanner) error {
		var p audit.Position
		err := row.Scan(&p)
		if p != 0 {
			last[p.Writer()] = p
		}
		return err
	}, `SELECT coalesce((SELECT max(first) FROM audit_batches WHERE first > `+chainStartSQL+` AND first <= `+chainEndSQL+`), 0) FROM audit_writers w`)
}
