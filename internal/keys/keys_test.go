package keys_test

import (
	"sync"
	"testing"
	"time"

	"github.com/hopguard/hopguard/internal/keys"
	"github.com/hopguard/hopguard/internal/store"
)

func openStore(t *testing.T) *store.Store {
	t.Helper()
	st, err := store.Open(t.Context(), store.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	return st
}

func open(t *testing.T, st *store.Store) *keys.Keys {
	t.Helper()
	k, err := keys.Open(t.Context(), st)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestReplicasThatStartTogetherShareKeys(t *testing.T) {
	st := openStore(t)
	var wg sync.WaitGroup
	all := make([]*keys.Keys, 8)
	errs := make([]error, len(all))
	for i := range all {
		wg.Go(func() { all[i], errs[i] = keys.Open(t.Context(), st) })
	}
	wg.Wait()
	for i, k := range all {
		if errs[i] != nil {
			t.Fatal(errs[i])
		}
		if k.Current() != all[0].Current() || k.Sum("p") != all[0].Sum("p") {
			t.Errorf("replica %d has keys of its own", i)
		}
	}
}

func TestRotationReachesOtherReplicas(t *testing.T) {
	st := openStore(t)
	replica, command := open(t, st), open(t, st)
	st.SetSigner(command)
	go replica.Watch(t.Context())
	before := replica.Current()
	if err := command.Rotate(t.Context(), "ada"); err != nil {
		t.Fatal(err)
	}
	if command.Current() == before {
		t.Fatal("the key did not change")
	}
	for deadline := time.Now().Add(30 * time.Second); replica.Current() != command.Current(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the replica still signs with the old key")
		}
	}
}
