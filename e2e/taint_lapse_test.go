package e2e

import (
	"database/sql"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// age brings the expiry of every mark d nearer, since a test cannot set the binary's clock.
func (w *taintWorld) age(t *testing.T, d time.Duration) {
	t.Helper()
	w.Signal(syscall.SIGTERM) // a clean end writes all marks to their table
	w.Wait()
	db, err := sql.Open("sqlite3", filepath.Join(w.Dir, "hopguard-data", "hopguard.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Exec(`UPDATE marks SET expires = expires - ?`, d.Microseconds()); err != nil {
		t.Fatal(err)
	}
	w.Start()
}

func TestTaintLapsesAnHourAfterTheLastOutput(t *testing.T) {
	w := taintStart(t, "", "")
	w.reaches(t, w.user("alice", "hotels"), "any rooms?")
	w.reaches(t, w.user("bob", "hotels"), "any rooms?")
	task, travel := w.inside(t, w.portal("carol", "travel"))
	w.reaches(t, travel("hotels"), "any rooms?")

	w.age(t, 59*time.Minute)
	w.held(t, w.user("alice", "payments"), "pay 1")
	w.reaches(t, w.user("bob", "hotels"), "and now?")

	w.age(t, 3*time.Minute) // marks last a minute more than they must
	w.wantTaint(t, w.reaches(t, w.user("alice", "payments"), "pay 2", inContext("another")))
	w.held(t, w.user("bob", "payments"), "pay 2")
	// The same message stays with its hold, or it would be sent again once that is approved.
	w.held(t, w.user("alice", "payments"), "pay 1")

	// A task's taint is for good.
	_, travel = w.inside(t, w.portal("carol", "travel"), `"taskId":"`+task.TaskID+`"`)
	w.held(t, travel("payments"), "pay 2")
}

func TestADenialOutlastsTheTaint(t *testing.T) {
	w := taintStart(t, "", "")
	c := w.tainted(t, "alice")
	id := c.Send("pay 5").OK(t).TaskID
	w.age(t, 2*time.Hour)
	w.Run("approvals", "deny", id)
	approvalState(t, c.Send("pay 5"), "rejected")
	w.agents["payments"].NeverReached(t)
}
