package store

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Witness returns a value that stays the same for a name until DropWitness is
// called or the store is restored from a backup. Kept in a document, it tells that
// document from its copy, which nothing inside the store could do.
//
// On SQLite it is the change time of a file, which no copy can keep. On PostgreSQL
// it is when the server started and which table holds the documents: a restore
// changes one or the other.
func (s *Store) Witness(ctx context.Context, name string) (witness string, err error) {
	if s.witnesses == "" {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		err = query(ctx, s.db.reader, into(&witness), `SELECT extract(epoch FROM pg_postmaster_start_time()) || '/' || 'docs'::regclass::oid`)
		return witness, err
	}
	f, err := os.OpenFile(s.witnesses+filepath.Base(name), os.O_CREATE|os.O_RDONLY, 0o644) // it is empty, and root may have made it
	if err != nil {
		return "", err
	}
	defer f.Close()
	var info unix.Stat_t
	err = unix.Fstat(int(f.Fd()), &info)
	return fmt.Sprint(info.Ctim.Nano()), err
}

// DropWitness makes the name's Witness a new one.
func (s *Store) DropWitness(name string) {
	if s.witnesses != "" {
		_ = os.Remove(s.witnesses + filepath.Base(name)) // most names have none
	}
}
