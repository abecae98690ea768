package store

// knownTasks is a Bloom filter of the key of every task. Most calls make a new
// task, and it proves that the id is nobody's without a search of the table.
// The nil filter knows nothing, so every id is searched for.
type knownTasks []uint64

const (
	knownWords = 1 << 19
	// With more tasks than this, loading the filter would hold up the start.
	knownLimit = 4 << 20
)

func loadKnownTasks(db *database) (knownTasks, error) {
	k, n := make(knownTasks, knownWords), 0
	var key int64
	dest := []any{&key}
	err := db.run([]statement{{sql: `SELECT key FROM tasks LIMIT $1`, args: []any{int64(knownLimit)}, scan: func(row scanner) error {
		err := row.Scan(dest...)
		k.add(key)
		n++
		return err
	}}})
	if n == knownLimit {
		k = nil
	}
	return k, err
}

// A key is a hash already. Its high bits choose the word, so loading in order is quick.
func knownBits(key int64) (word int64, bits uint64) {
	return key >> 44 & (knownWords - 1), 1<<(key&63) | 1<<(key>>6&63) | 1<<(key>>12&63)
}

func (k knownTasks) add(key int64) {
	if word, bits := knownBits(key); k != nil {
		k[word] |= bits
	}
}

func (k knownTasks) mayHave(key int64) bool {
	word, bits := knownBits(key)
	return k == nil || k[word]&bits == bits
}
