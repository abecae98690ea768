package store

import (
	"slices"

	"github.com/hopguard/hopguard/internal/call"
)

// A markCache has all the committed marks of the holders that were read lately,
// so that most lookups need neither the queue nor the database.
type markCache struct {
	holders      map[call.Key]cachedHolder
	bytes, limit int
}

type cachedHolder struct {
	marks markSet
	bytes int
}

const holderOverhead = 100 // bytes

func (c *markCache) get(holder call.Key) (markSet, bool) {
	h, ok := c.holders[holder]
	return h.marks, ok
}

// set makes room by dropping holders at random, which is how a map is ranged over.
// One that is in constant use is seldom hit, and is then read back at once.
func (c *markCache) set(holder call.Key, marks markSet) {
	c.drop(holder)
	h := cachedHolder{marks, holderOverhead}
	for _, m := range marks {
		h.bytes += m.size()
	}
	for c.bytes > 0 && c.bytes+h.bytes > c.limit {
		for other := range c.holders {
			c.drop(other)
			break
		}
	}
	c.holders[holder], c.bytes = h, c.bytes+h.bytes
}

func (c *markCache) drop(holder call.Key) {
	c.bytes -= c.holders[holder].bytes
	delete(c.holders, holder)
}

// update adds a mark that has been committed, if its holder is cached.
func (c *markCache) update(m markRow, now int64) {
	marks, ok := c.get(m.holder)
	if !ok {
		return
	}
	if i, found := marks.find(m.name); found && marks[i].size() == m.size() {
		marks.with(m) // in place
		return
	}
	c.set(m.holder, slices.DeleteFunc(marks.with(m), func(m markRow) bool { return m.expires <= now }))
}
