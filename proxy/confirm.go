package proxy

import (
	"context"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/confirm"
	"github.com/hopguard/hopguard/internal/limits"
)

// This file leads to package confirm, where users decide their holds.

// sandbox goes on every other answer. Those have agents' words in them, and come from
// the origin whose storage has the users' sessions, so a browser must run nothing in them.
var sandbox = []string{"sandbox"}

// serveConfirm answers a request if its path is under /confirm.
func (e entry) serveConfirm(w http.ResponseWriter, r *http.Request, t *trail, path string) bool {
	p := e.p
	rest, ok := strings.CutPrefix(path, confirm.Path)
	if !ok || rest != "" && rest[0] != '/' {
		w.Header()["Content-Security-Policy"] = sandbox
		return false
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(p.Config.Limits.Write)) // every connection of the server's has one
	switch {
	case e.listener != nil || confirm.FromProgram(r, rest):
		p.serveFrontEnd(w, r, t, strings.TrimPrefix(rest, "/"))
	case rest == "":
		http.Redirect(w, r, p.public.EscapedPath()+confirm.Path+"/", http.StatusFound)
	case strings.HasPrefix(rest, "/oidc/") && !p.maySignIn(r):
		http.Error(w, "There are too many sign-ins from your address. Try again shortly.", http.StatusTooManyRequests)
	default:
		http.StripPrefix(strings.TrimSuffix(r.URL.EscapedPath(), rest), p.pages).ServeHTTP(w, r)
	}
	return true
}

// maySignIn bounds the requests that a stranger can have hopguard make to an identity provider.
func (p *Proxy) maySignIn(r *http.Request) bool {
	slot, err := p.limits.Enter(p.key("sign-in", limits.Network(r, p.Config.TrustedProxies).String()), time.Now())
	p.leave(slot)
	return err == nil
}

// maxRecordedID is longer than any hold's id. A stranger could write anything in its place.
const maxRecordedID = 40

// serveFrontEnd records each refusal, since it may be a steered agent's try. A decision has a record of its own.
func (p *Proxy) serveFrontEnd(w http.ResponseWriter, r *http.Request, t *trail, id string) {
	t.action = call.Action{Operation: "Confirm", Names: call.Names{Task: id[:min(len(id), maxRecordedID)]}}
	err := p.askFrontEnd(r.Context(), w, r, t, id)
	defer p.leave(t.slot)
	if err != nil {
		refusal := call.AsRefusal(err)
		_ = p.recordRefusal(r.Context(), t, outcome{}.refused(refusal, refusal.Status)) // it is refused all the same
		maps.Copy(w.Header(), p.refusalHeaders(t, r, refusal))
		confirm.Refuse(w, refusal)
	}
}

func (p *Proxy) askFrontEnd(ctx context.Context, w http.ResponseWriter, r *http.Request, t *trail, id string) (err error) {
	door := p.door(t.arrival, target{})
	t.caller, err = p.identifier.Who(r, door)
	if err != nil {
		return err
	}
	if err := p.identifier.CheckFrontEnd(t.caller, door); err != nil {
		return err
	}
	t.caller, err = p.identifier.ForWhom(ctx, t.caller, nil, t.time)
	if err != nil {
		return err
	}
	if p.revoked("", t.caller.Origin) {
		return call.ErrRevoked
	}
	t.slot, err = p.limits.Enter(p.share(t.caller), t.time)
	if err != nil {
		return err
	}
	body, err := t.slot.ReadBody(r, confirm.MaxDecision)
	if err != nil {
		return err
	}
	return p.desk.FrontEnd(t.caller).Serve(ctx, w, r.Method, id, body)
}
