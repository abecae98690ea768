package store

import (
	"encoding/binary"

	"github.com/hopguard/hopguard/internal/call"
)

// known is a Bloom filter of every key in a table. Most calls make a new task
// and new holders, and it proves that the table has no such row without a search.
// The nil filter knows nothing, so every key is searched for.
type known []uint64

const (
	knownWords = 1 << 19
	// With more rows than this, loading the filter would hold up the start.
	knownLimit = 4 << 20
)

// loadKnown fills a filter from a query, whose rows key reads.
func loadKnown(db *database, query string, key func(scanner) (int64, error)) (known, error) {
	k, n := make(known, knownWords), 0
	err := db.run([]statement{{sql: query + ` LIMIT $1`, args: []any{int64(knownLimit)}, scan: func(row scanner) error {
		next, err := key(row)
		k.add(next)
		n++
		return err
	}}})
	if n == knownLimit {
		k = nil
	}
	return k, err
}

func loadKnownTasks(db *database) (known, error) {
	var key int64
	scan := into(&key)
	return loadKnown(db, `SELECT key FROM tasks`, func(row scanner) (int64, error) {
		err := scan(row)
		return key, err
	})
}

func loadKnownHolders(db *database) (known, error) {
	var holder []byte
	scan := into(&holder)
	return loadKnown(db, `SELECT holder FROM marks`, func(row scanner) (int64, error) {
		var key call.Key
		err := scan(row)
		copy(key[:], holder)
		return short(key), err
	})
}

// short is the end of k, since the start may be a time.
func short(k call.Key) int64 { return int64(binary.BigEndian.Uint64(k[8:]) >> 1) }

// A key is a hash already. Its high bits choose the word, so loading in order is quick.
func knownBits(key int64) (word int64, bits uint64) {
	return key >> 44 & (knownWords - 1), 1<<(key&63) | 1<<(key>>6&63) | 1<<(key>>12&63)
}

func (k known) add(key int64) {
	if word, bits := knownBits(key); k != nil {
		k[word] |= bits
	}
}

func (k known) mayHave(key int64) bool {
	word, bits := knownBits(key)
	return k == nil || k[word]&bits == bits
}
