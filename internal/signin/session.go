package signin

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/store"
)

const (
	// LinkLife is how long a one-time link works.
	LinkLife    = 10 * time.Minute
	sessionLife = 8 * time.Hour
)

var (
	errNoSession = errors.New("there is no such session")
	errDeadLink  = refusal{http.StatusUnauthorized, "That link has been used, or has expired."}
)

// Links and sessions are documents of these kinds. Each holds a Person.
func (s *Site) linkKind() string    { return "signin-link:" + s.Name }
func (s *Site) sessionKind() string { return "signin-session:" + s.Name }

// hashed is what the store keeps of a secret, so that whoever reads a backup
// gets no session from it.
func hashed(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// put stores a person under a new secret, and returns that.
func (s *Site) put(ctx context.Context, kind string, person Person, life time.Duration) (string, error) {
	value, err := json.Marshal(person)
	if err != nil {
		return "", err
	}
	secret := rand.Text()
	return secret, s.Store.Put(ctx, store.Doc{Kind: kind, Key: hashed(secret), Value: value, Expires: time.Now().Add(life)})
}

// Link returns a URL that signs the person in, once. It needs only the site's
// Name, URL and Store. Making one takes the right to write to the store, which
// an agent on the same host does not have.
func (s *Site) Link(ctx context.Context, person Person) (string, error) {
	person.ByLink, person.Since = true, time.Now()
	code, err := s.put(ctx, s.linkKind(), person, LinkLife)
	if err != nil {
		return "", err
	}
	return s.URL + "/login?code=" + code, nil
}

func (s *Site) findLink(r *http.Request) (store.Doc, error) {
	link, err := s.Store.Get(r.Context(), s.linkKind(), hashed(r.URL.Query().Get("code")))
	if errors.Is(err, store.ErrNotFound) {
		return store.Doc{}, errDeadLink
	}
	return link, err
}

func (s *Site) offerLink(w http.ResponseWriter, r *http.Request) error {
	if _, err := s.findLink(r); err != nil {
		return err
	}
	s.loader(http.StatusOK, "finish").ServeHTTP(w, r)
	return nil
}

func (s *Site) redeemLink(w http.ResponseWriter, r *http.Request) error {
	link, err := s.findLink(r)
	if err != nil {
		return err
	}
	// Put is a compare-and-swap, so of two who race for a link only one gets in.
	link.Expires = time.Now().Add(-LinkLife)
	err = s.Store.Put(r.Context(), link)
	if errors.Is(err, store.ErrConflict) {
		return errDeadLink
	}
	if err != nil {
		return err
	}
	var person Person
	if err := json.Unmarshal(link.Value, &person); err != nil {
		return err
	}
	return s.begin(w, r, person)
}

// begin starts a session, and hands its secret to signin.js.
func (s *Site) begin(w http.ResponseWriter, r *http.Request, person Person) error {
	if err := s.Admit(person); err != nil {
		s.Log.Warn("sign-in refused", "site", s.Name, "subject", person.Subject, "verified_email", person.Email, "error", err)
		return refusal{http.StatusForbidden, "You cannot sign in: " + err.Error() + "."}
	}
	secret, err := s.put(r.Context(), s.sessionKind(), person, sessionLife)
	if err != nil {
		return err
	}
	s.Log.Info("sign-in", "site", s.Name, "name", person.Name())
	w.Header().Set(Header, secret)
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// secretOf returns what the request offers as its session's secret. Nothing else
// counts: not a loopback address or a bearer token, since agents have both.
func secretOf(r *http.Request) string {
	if secret := r.Header.Get(Header); secret != "" {
		return secret
	}
	return r.PostFormValue(field)
}

// resume returns whose session has the secret, or errNoSession.
func (s *Site) resume(ctx context.Context, secret string) (Person, error) {
	doc, err := s.Store.Get(ctx, s.sessionKind(), hashed(secret))
	if errors.Is(err, store.ErrNotFound) {
		return Person{}, errNoSession
	}
	if err != nil {
		return Person{}, err
	}
	var person Person
	if err := json.Unmarshal(doc.Value, &person); err != nil {
		return Person{}, err
	}
	if s.Admit(person) != nil {
		return Person{}, errNoSession
	}
	return person, nil
}

func (s *Site) signOut(w http.ResponseWriter, r *http.Request) error {
	secret := secretOf(r)
	// Only a session that exists is deleted, so that strangers cause no writes.
	_, err := s.resume(r.Context(), secret)
	if err == nil {
		err = s.Store.Delete(r.Context(), s.sessionKind(), hashed(secret))
	}
	if err != nil && !errors.Is(err, errNoSession) {
		return err
	}
	http.Redirect(w, r, s.Path()+"/", http.StatusSeeOther)
	return nil
}
