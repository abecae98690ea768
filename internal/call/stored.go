package call

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/hopguard/hopguard/internal/sources"
)

// A Key names something in the store. It is a keyed hash, or an id that ends in random bytes.
type Key [16]byte

// Hex spells k for a place that takes text.
func (k Key) Hex() string { return hex.EncodeToString(k[:]) }

// ParseKey is the reverse of Hex.
func ParseKey(s string) (k Key, ok bool) {
	if len(s) != hex.EncodedLen(len(k)) {
		return k, false
	}
	_, err := hex.Decode(k[:], []byte(s))
	return k, err == nil
}

// A Mark is a named value that its Holder has for a time, such as taint.
// Storing it again keeps the newest Value and the later Expires.
type Mark struct {
	Holder Key
	Name   string // up to 1024 bytes
	Value  []byte // read-only once it has been loaded
	// Sources takes the place of Value for a long set, which the store keeps once however many marks have it.
	Sources sources.Set
	Expires time.Time
	// Covered removes the mark. It is only for one that another mark of the same commit makes needless.
	Covered bool
}

// A Task says whose a task is. One with no ID records only a context.
// A Memory or Handle may be shared by tasks, but only by those of one Owner.
type Task struct {
	Agent, ID string
	Owner     Key    // covers agent, subject and caller
	Context   string // as the owner sees it
	Upstream  string // the context as the agent sees it; "" if the same
	Memory    Key    // holds the taint of the context
	Chain     string
	Handle    Key // holds the task's authority; zero if none
	State     string
	Ended     bool      // the State is final
	Updated   time.Time // when the agent says that it reached the State

	// These two tell a commit what to do, and are not stored.
	Claim Claim
	// NewContext says that the agent has just issued this context. Whoever else
	// had a context of that id loses it, and every task in it.
	NewContext bool
}

// A Claim says what becomes of a task whose id is already stored. An agent that
// restarts may count its ids from 1 again, and give the same id to another user.
type Claim uint8

const (
	// Keep leaves the task with its owner. If that is another, the commit reports it.
	Keep Claim = iota
	// Take replaces the stored task, if it is another owner's or nobody's, has ended, or has no State.
	Take
	// Void is Keep, but a task of another owner's becomes nobody's.
	Void
	// Adopt is Keep, but a task that is not stored yet is refused if another owner has any row in its context.
	Adopt
)

// ForGood is the expiry of marks that last as long as their task.
var ForGood = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)

// A Namer derives a Key that nobody without hopguard's keys can compute or reverse.
type Namer func(purpose string, parts ...string) Key

// NewHolder returns a Key for a new task. It starts with the time, so that new
// tasks' marks fill the same pages of the store. It must be unique but need not
// be secret: agents get it only sealed.
func NewHolder(now time.Time) (k Key) {
	binary.BigEndian.PutUint32(k[:], uint32(now.Unix()))
	_, _ = rand.Read(k[4:])
	return k
}

// UUID gives k the only form of context id that some agents accept.
func (k Key) UUID() string {
	k[6], k[8] = k[6]&0x0f|0x40, k[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", k[:4], k[4:6], k[6:8], k[8:10], k[10:])
}

// Raw returns k's bytes, as a part of another key.
func (k Key) Raw() string { return string(k[:]) }
