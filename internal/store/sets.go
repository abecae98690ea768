package store

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/sources"
)

// A long set of sources is stored once, in source_sets. Marks and records have its digest.

const (
	// refersToSet is the count of a mark whose value is a set's digest.
	refersToSet = -1
	// setRenewal is how often a set that is in use has its `used` brought up to date.
	setRenewal = time.Hour
)

// A storedSet is a row of source_sets.
type storedSet struct {
	names  sources.Set
	digest []byte
}

// setCaches spare a call from hashing, writing or reading a set that this process has met lately.
type setCaches struct {
	written *otter.Cache[sources.Set, []byte] // an entry lasts until its row is due for renewal
	read    *otter.Cache[string, sources.Set] // by digest
}

func newSetCaches() setCaches {
	const size = 16 << 20
	return setCaches{
		written: otter.Must(&otter.Options[sources.Set, []byte]{
			MaximumWeight: size, Weigher: func(s sources.Set, _ []byte) uint32 { return uint32(len(s)) },
			ExpiryCalculator: otter.ExpiryWriting[sources.Set, []byte](setRenewal),
		}),
		read: otter.Must(&otter.Options[string, sources.Set]{
			MaximumWeight: size, Weigher: func(_ string, s sources.Set) uint32 { return uint32(len(s)) },
		}),
	}
}

// newSets are the sets that one transaction must store, since its marks or records refer to them.
type newSets []storedSet

// refer returns a set's digest, and adds the set to n unless it is stored already.
func (s *Store) refer(names sources.Set, n *newSets) []byte {
	if digest, ok := s.sets.written.GetIfPresent(names); ok {
		return digest
	}
	if i := slices.IndexFunc(*n, func(set storedSet) bool { return set.names == names }); i >= 0 {
		return (*n)[i].digest
	}
	digest := names.Digest()
	*n = append(*n, storedSet{names, digest[:]})
	return digest[:]
}

// encode is Record.Encode, with the record's Sources listed, or named by their digest if they are long.
func (s *Store) encode(r *audit.Record, b []byte, n *newSets) []byte {
	if r.Sources.IsLong() {
		r.TaintSet = hex.EncodeToString(s.refer(r.Sources, n))
	} else if r.Sources != "" {
		r.Taint = r.Sources.List()
	}
	return r.Encode(b)
}

// statements has the rows in one order on every replica, so that they do not deadlock.
func (n newSets) statements() (work []statement) {
	slices.SortFunc(n, func(a, b storedSet) int { return bytes.Compare(a.digest, b.digest) })
	for _, set := range slices.CompactFunc(n, func(a, b storedSet) bool { return a.names == b.names }) {
		work = append(work, statement{
			sql:  `INSERT INTO source_sets (digest, used, names) VALUES ($1, $2, $3) ON CONFLICT (digest) DO UPDATE SET used = excluded.used`,
			args: []any{set.digest, time.Now().UnixNano(), blob(set.names)},
		})
	}
	return work
}

// stored is called once a transaction that had n has been committed.
func (s *Store) stored(n newSets) {
	for _, set := range n {
		s.sets.written.Set(set.names, set.digest)
		s.sets.read.Set(string(set.digest), set.names)
	}
}

// setOf returns the set with that digest. One that is missing is an error: it must not read as "no taint".
func (s *Store) setOf(ctx context.Context, digest []byte) (sources.Set, error) {
	if names, ok := s.sets.read.GetIfPresent(string(digest)); ok {
		return names, nil
	}
	var raw []byte
	if err := query(ctx, s.db.prepared, into(&raw), `SELECT names FROM source_sets WHERE digest = $1`, digest); err != nil {
		return "", err
	}
	names := sources.Set(raw)
	if sum := names.Digest(); !bytes.Equal(sum[:], digest) {
		return "", &audit.Tampered{Problem: fmt.Sprintf("the set of sources %x was edited or removed", digest)}
	}
	s.sets.read.Set(string(digest), names)
	return names, nil
}

// taintSet returns the set that a record's TaintSet names, if it names one.
func (s *Store) taintSet(ctx context.Context, name string) (sources.Set, error) {
	if name == "" {
		return "", nil
	}
	digest, _ := hex.DecodeString(name) // if it is no digest, no set has it
	return s.setOf(ctx, digest)
}

// fillTaint gives a record that was read the taint which it refers to.
func (s *Store) fillTaint(ctx context.Context, r *audit.Record) error {
	set, err := s.taintSet(ctx, r.TaintSet)
	r.Taint = append(r.Taint, set.List()...)
	return err
}

// pruneSets deletes those that no mark refers to, and that were last used before the oldest record.
func (s *Store) pruneSets(ctx context.Context) error {
	if s.retention <= 0 {
		return nil
	}
	if err := s.Checkpoint(ctx); err != nil { // so that every record is in a block
		return err
	}
	oldest := time.Now().UnixNano()
	if err := query(ctx, s.db.reader, into(&oldest), `SELECT oldest FROM audit_blocks WHERE oldest > 0 AND oldest < $1 ORDER BY oldest LIMIT 1`, oldest); err != nil {
		return err
	}
	before := oldest - int64(2*setRenewal)
	var work []statement
	err := query(ctx, s.db.reader, func(row scanner) error {
		var digest []byte
		err := row.Scan(&digest)
		work = append(work, statement{sql: `DELETE FROM source_sets WHERE digest = $1 AND used < $2`, args: []any{digest, before}})
		return err
	}, `SELECT digest FROM source_sets WHERE used < $1 EXCEPT SELECT value FROM marks WHERE count = $2`, before, refersToSet)
	for some := range slices.Chunk(work, 256) {
		if err == nil {
			err = s.db.run(some)
		}
	}
	return err
}
