package console

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/store"
)

const (
	// LinkLife is how long a login link works.
	LinkLife    = 10 * time.Minute
	sessionLife = 8 * time.Hour

	linkKind      = "console-link"
	sessionKind   = "console-session"
	sessionCookie = "hopguard_session"
)

// A session is a person who has signed in.
type session struct {
	Name   string  `json:"name"`            // for the record
	CSRF   string  `json:"csrf"`            // the hash of what every form carries
	Person *person `json:"person,omitzero"` // nil after a login link
	key    string
}

// hashed keeps secrets out of the store: whoever reads a backup gets no session.
func hashed(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

func equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// Link returns a URL that signs the operator in, once. Making one takes the
// right to write to the store, which an agent on the same host does not have.
func Link(ctx context.Context, cfg *config.Config, st *store.Store, operator string) (string, error) {
	code := rand.Text()
	err := st.Put(ctx, store.Doc{Kind: linkKind, Key: hashed(code), Value: []byte(operator), Expires: time.Now().Add(LinkLife)})
	if err != nil {
		return "", err
	}
	return cfg.Console.URL + "/login?code=" + code, nil
}

func (c *console) redeemLink(v *visit) error {
	link, err := c.Store.Get(v.Context(), linkKind, hashed(v.FormValue("code")))
	if err == nil {
		// A compare-and-swap, so that of two who race for a link one gets in.
		link.Expires = time.Now().Add(-time.Minute)
		err = c.Store.Put(v.Context(), link)
	}
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrConflict) {
		return problem{http.StatusUnauthorized, "That link has been used, or has expired."}
	}
	if err != nil {
		return err
	}
	return c.begin(v, session{Name: string(link.Value)})
}

func (c *console) begin(v *visit, s session) error {
	secret, csrf := rand.Text(), rand.Text()
	s.CSRF = hashed(csrf)
	value, err := json.Marshal(s)
	if err != nil {
		return err
	}
	err = c.Store.Put(v.Context(), store.Doc{Kind: sessionKind, Key: hashed(secret), Value: value, Expires: time.Now().Add(sessionLife)})
	if err != nil {
		return err
	}
	c.Log.Info("console sign-in", "name", s.Name)
	c.setCookie(v, sessionCookie, secret, sessionLife)
	// Browsers send a cookie to every port of a host, so an agent there may come
	// by it. The forms' token is therefore in no page: it is given out here, once,
	// and console.js keeps it where only this port can read it.
	return v.redirect("/#csrf=" + csrf)
}

func (c *console) setCookie(v *visit, name, value string, life time.Duration) {
	http.SetCookie(v.w, &http.Cookie{
		Name: name, Value: value, Path: "/", MaxAge: int(life.Seconds()),
		HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: strings.HasPrefix(c.Config.Console.URL, "https:"),
	})
}

// signedIn admits a session's cookie and nothing else: neither a loopback
// address nor a bearer token, for the agents have both.
func (c *console) signedIn(next handler) handler {
	return func(v *visit) error {
		stranger := problem{Status: http.StatusUnauthorized}
		cookie, err := v.Cookie(sessionCookie)
		if err != nil {
			return stranger
		}
		s := &session{key: hashed(cookie.Value)}
		doc, err := c.Store.Get(v.Context(), sessionKind, s.key)
		if errors.Is(err, store.ErrNotFound) {
			return stranger
		}
		if err != nil {
			return err
		}
		if err := json.Unmarshal(doc.Value, s); err != nil {
			return err
		}
		// Asked each time, so that taking someone off the list ends their session.
		if s.Person != nil && !c.lists(s.Person) {
			return stranger
		}
		v.session = s
		if v.Method == http.MethodPost && !equal(hashed(v.PostFormValue("csrf")), s.CSRF) {
			return problem{http.StatusForbidden, "That form did not come from this session. Allow JavaScript and site data here, and sign in again."}
		}
		return next(v)
	}
}

func (c *console) signOut(v *visit) error {
	if err := c.Store.Delete(v.Context(), sessionKind, v.session.key); err != nil {
		return err
	}
	c.setCookie(v, sessionCookie, "", -time.Second)
	return v.redirect("/")
}
