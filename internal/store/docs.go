package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hopguard/hopguard/internal/audit"
)

// A Doc is a value that changes seldom: a key, a pin, an approval. Only its
// Value is encrypted.
type Doc struct {
	Kind, Key, Group string
	Value            []byte
	Version          int64
	Due              time.Time // for DocFilter.DueBy; zero is never
	Expires          time.Time // when it stops existing; zero is never
}

// A DocFilter selects documents of one Kind.
type DocFilter struct {
	Kind, Group string
	Prefix      string    // of Key
	Before      string    // only keys that sort before this one
	Descending  bool      // the last key first
	DueBy       time.Time // only those due by then, the longest due first
	Limit       int
	KeysOnly    bool // all but Value
}

// label ties an encrypted value to its kind and key. Without it, whoever can write
// to the database could copy an approved hold's document over another's.
func (d *Doc) label() []byte {
	return protowire.AppendString(protowire.AppendString(nil, d.Kind), d.Key)
}

// Get returns a document, or ErrNotFound.
func (s *Store) Get(ctx context.Context, kind, key string) (Doc, error) {
	where, args := liveDocs(kind)
	where += ` AND key = ` + args.add(blob(key))
	docs, err := s.docs(ctx, kind, false, where, args)
	if err != nil {
		return Doc{}, err
	}
	if len(docs) == 0 {
		return Doc{}, ErrNotFound
	}
	return docs[0], nil
}

// Docs returns the documents that match f, in order of Key.
func (s *Store) Docs(ctx context.Context, f DocFilter) ([]Doc, error) {
	where, args := liveDocs(f.Kind)
	order := ` ORDER BY key`
	if f.Group != "" {
		where += ` AND grp = ` + args.add(blob(f.Group))
	}
	if f.Prefix != "" {
		where += ` AND key >= ` + args.add(blob(f.Prefix)) + ` AND key < ` + args.add(blob(f.Prefix+"\xff")) // no UTF-8 has that byte
	}
	if f.Before != "" {
		where += ` AND key < ` + args.add(blob(f.Before))
	}
	if f.Descending {
		order += ` DESC`
	}
	if !f.DueBy.IsZero() {
		where += ` AND due <= ` + args.add(f.DueBy.UnixMicro())
		order = ` ORDER BY due, key`
	}
	if f.Limit > 0 {
		order += ` LIMIT ` + strconv.Itoa(f.Limit)
	}
	return s.docs(ctx, f.Kind, f.KeysOnly, where+order, args)
}

func liveDocs(kind string) (where string, args parameters) {
	return `kind = $1 AND expires > $2`, parameters{kind, time.Now().UnixMicro()}
}

func (s *Store) docs(ctx context.Context, kind string, keysOnly bool, where string, args parameters) (docs []Doc, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	value := "value"
	if keysOnly {
		value = "NULL"
	}
	err = query(ctx, s.db.prepared, func(row scanner) error {
		d := Doc{Kind: kind}
		var due, expires int64
		var sealed []byte
		if err := row.Scan(&d.Key, &d.Group, &d.Version, &due, &expires, &sealed); err != nil {
			return err
		}
		d.Due, d.Expires = fromDeadline(due), fromDeadline(expires)
		if !keysOnly {
			value, err := s.box.Open(nil, nil, sealed, d.label())
			if err != nil {
				return fmt.Errorf("cannot decrypt the stored %s: it was altered, or written under another secret\nhint: `secret` (or hopguard.key) must be the one that the database was made with", kind)
			}
			d.Value = value
		}
		docs = append(docs, d)
		return nil
	}, `SELECT key, grp, version, due, expires, `+value+` FROM docs WHERE `+where, args...)
	return docs, err
}

// Put creates d if its Version is 0, and otherwise replaces that version with
// the next. It returns ErrConflict if the document is not as expected. The
// records are stored if and only if d is.
//
// A new document has version 1, unless it takes the place of an expired one:
// then it counts on, so that whoever read the old one cannot overwrite it.
func (s *Store) Put(ctx context.Context, d Doc, records ...*audit.Record) error {
	return s.PutAll(ctx, []Doc{d}, records...)
}

// PutAll is Put for several documents: all are stored with the records, or none is.
func (s *Store) PutAll(ctx context.Context, docs []Doc, records ...*audit.Record) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	puts := make([]statement, len(docs))
	for i, d := range docs {
		puts[i] = s.putDoc(d)
	}
	if len(puts) == 1 && len(records) == 0 {
		return s.changeDoc(ctx, puts[0].sql, puts[0].args...)
	}

	var sets newSets
	encoded := make([][]byte, len(records))
	for i, r := range records {
		encoded[i] = s.encode(r, nil, &sets)
	}
	s.putMu.Lock()
	defer s.putMu.Unlock()
	before := s.putChain
	work, err := s.appendRecords(&s.putChain, sets.statements(), encoded)
	if err != nil {
		return err
	}
	err = s.db.update(ctx, func(tx querier) error {
		for _, st := range slices.Concat(puts, work) {
			if err := swap(ctx, tx, st.sql, st.args...); err != nil {
				return err
			}
		}
		return nil
	})
	if errors.Is(err, ErrConflict) {
		s.putChain = before
	} else {
		s.appended(&s.putChain, len(records), err)
	}
	return err
}

// putDoc affects no row unless the document is as its Version expects.
func (s *Store) putDoc(d Doc) statement {
	args := []any{blob(d.Group), toDeadline(d.Due), toDeadline(d.Expires), s.box.Seal(nil, nil, d.Value, d.label()), d.Kind, blob(d.Key), time.Now().UnixMicro()}
	if d.Version == 0 {
		return statement{args: args, sql: `INSERT INTO docs (grp, due, expires, value, kind, key, version) VALUES ($1, $2, $3, $4, $5, $6, 1)
			ON CONFLICT (kind, key) DO UPDATE SET grp = $1, due = $2, expires = $3, value = $4, version = docs.version + 1
			WHERE docs.expires <= $7`}
	}
	return statement{args: append(args, d.Version), sql: `UPDATE docs SET grp = $1, due = $2, expires = $3, value = $4, version = version + 1
		WHERE kind = $5 AND key = $6 AND expires > $7 AND version = $8`}
}

// Delete removes a document, if it is there.
func (s *Store) Delete(ctx context.Context, kind, key string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := s.changeDoc(ctx, `DELETE FROM docs WHERE kind = $1 AND key = $2`, kind, blob(key))
	if errors.Is(err, ErrConflict) {
		return nil
	}
	return err
}

// changeDoc executes a statement that must affect a row, or returns ErrConflict.
func (s *Store) changeDoc(ctx context.Context, text string, args ...any) error {
	if s.backlog == nil {
		return swap(ctx, s.db.writer, text, args...)
	}
	// SQLite has one writer, so a thousand cards pinned at once must share its syncs.
	conflict := false
	err := s.queue.do(&request{statements: []statement{{sql: text, args: args, unchanged: func() { conflict = true }}}})
	if err == nil && conflict {
		return ErrConflict
	}
	return err
}
