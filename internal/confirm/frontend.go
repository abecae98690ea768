package confirm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/approvals"
	"github.com/hopguard/hopguard/internal/call"
	"github.com/hopguard/hopguard/internal/signin"
)

// This file answers a company's own front end, in JSON.

// MaxDecision bounds the body of a front end's POST, in bytes.
const MaxDecision = 4 << 10

var (
	errNoHold = call.Refuse(call.NotFound, "this user has no such hold in a chain that this front end started").WithStatus(http.StatusNotFound)
	errMethod = call.Refuse(call.BadRequest, "use GET /confirm/, GET /confirm/ID or POST /confirm/ID").WithStatus(http.StatusMethodNotAllowed)
)

// FromProgram reports whether a request is a front end's, and not a browser's. path is what follows Path.
// Either way the request must then prove who sent it, so a wrong guess opens nothing.
func FromProgram(r *http.Request, path string) bool {
	id := strings.TrimPrefix(path, "/")
	if id != "" && !approvals.IsID(id) || strings.Contains(id, "/") {
		return false
	}
	// A sign-in proxy in front of hopguard may add a token to a browser's requests.
	browser := r.Header.Get(signin.Header) != "" || strings.Contains(r.Header.Get("Accept"), "text/html")
	return r.Method == http.MethodPost || r.Header.Get("Authorization") != "" && !browser
}

// A FrontEnd asks one user about the holds in the chains that it started.
type FrontEnd struct {
	desk Desk
	name string
	user approvals.Decider
}

// FrontEnd takes a caller that has passed identity's CheckFrontEnd.
func (d Desk) FrontEnd(c call.Caller) FrontEnd {
	return FrontEnd{d, c.Name(), approvals.Decider{Name: c.Origin.Subject.ID + " (through " + c.Name() + ")", User: c.Subject}}
}

// Serve answers one request, for the hold with that id or, if id is "", for the list. With an error it has written nothing.
func (f FrontEnd) Serve(ctx context.Context, w http.ResponseWriter, method, id string, body []byte) error {
	switch {
	case method == http.MethodGet && id == "":
		return f.list(ctx, w)
	case method != http.MethodGet && method != http.MethodPost || id == "":
		return errMethod
	}
	h, err := f.desk.ownHold(ctx, id, f.user)
	if errors.Is(err, approvals.ErrNotFound) || err == nil && h.Starter != f.name {
		return errNoHold
	}
	if err == nil && method == http.MethodPost {
		h, err = f.decide(ctx, h, body)
	}
	if err != nil {
		return err
	}
	view, err := f.desk.View(ctx, h, f.user)
	if err != nil {
		return err
	}
	begin(w, http.StatusOK)
	_ = write(w, view) // the caller may have left
	return nil
}

func (f FrontEnd) decide(ctx context.Context, h *approvals.Hold, body []byte) (*approvals.Hold, error) {
	var decision Decision
	if err := json.Unmarshal(body, &decision, json.RejectUnknownMembers(true)); err != nil {
		return nil, call.Refuse(call.BadRequest, `the body must be {"decision": "approve" or "deny", "remember": true or false}`).WithStatus(http.StatusBadRequest).Because(err)
	}
	h, err := f.desk.Decide(ctx, h, f.user, decision)
	switch {
	case errors.Is(err, ErrVerdict):
		return nil, call.Refuse(call.BadRequest, err.Error()).WithStatus(http.StatusBadRequest)
	case errors.Is(err, approvals.ErrClosed):
		return nil, call.Refuse(call.BadRequest, err.Error()).WithStatus(http.StatusConflict)
	case errors.Is(err, approvals.ErrNotYours):
		return nil, call.Refuse(call.PolicyDenied, "only an operator can decide this hold")
	case errors.Is(err, ErrTooLong):
		return nil, call.Refuse(call.PolicyDenied, err.Error())
	}
	return h, err
}

// list writes one hold at a time, since each may be large.
func (f FrontEnd) list(ctx context.Context, w http.ResponseWriter) error {
	holds, err := f.desk.holdsOf(ctx, f.user)
	if err != nil {
		return err
	}
	begin(w, http.StatusOK)
	_, _ = io.WriteString(w, "[")
	comma := ""
	for _, h := range holds {
		if h.Starter != f.name {
			continue
		}
		view, err := f.desk.View(ctx, h, f.user)
		_, _ = io.WriteString(w, comma)
		if err != nil || write(w, view) != nil {
			panic(http.ErrAbortHandler) // or a short list would pass for the whole
		}
		comma = ","
	}
	_, _ = io.WriteString(w, "]")
	return nil
}

// Refuse answers a front end with an error.
func Refuse(w http.ResponseWriter, r call.Refusal) {
	type problem struct {
		Reason  string `json:"reason"`
		Message string `json:"message"`
	}
	begin(w, cmp.Or(r.Status, http.StatusBadRequest))
	_ = write(w, map[string]problem{"error": {r.Reason, r.Message}}) // the caller may have left
}

func begin(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
}

func write[T any](w io.Writer, value T) error {
	return json.MarshalWrite(w, value, jsontext.AllowInvalidUTF8(true))
}
