package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hopguard/hopguard/internal/audit"
	"github.com/hopguard/hopguard/internal/store"
	"github.com/hopguard/hopguard/internal/termtext"
)

// showContent prints the requests that were kept of some calls.
func (a *app) showContent(ctx context.Context, st *store.Store, records []*audit.Record) error {
	shown := 0
	for _, r := range records {
		request, err := a.readContent(ctx, st, r)
		if errors.Is(err, store.ErrNotFound) {
			continue
		}
		if err == nil {
			err = a.printContent(r, request)
		}
		if err != nil {
			return err
		}
		shown++
	}
	if shown == 0 {
		return errors.New("no request of this chain is kept\nhint: that takes `capture: true` on the agent or server before the call, and lasts for audit.retention; a refused request is not kept")
	}
	return nil
}

// readContent returns a call's request only once it is on record who has read it.
func (a *app) readContent(ctx context.Context, st *store.Store, r *audit.Record) ([]byte, error) {
	if r.Digest == "" {
		return nil, store.ErrNotFound
	}
	request, err := st.Captured(ctx, r.Call)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	return request, st.Commit(ctx, store.Change{Record: &audit.Record{
		Kind: audit.KindAction, Call: audit.NewID(now), Time: now, Operation: "ShowContent", Decision: audit.Allow, DecidedBy: a.operator(),
		Chain: r.Chain, Parent: r.Call, Subject: r.Subject, Issuer: r.Issuer, Agent: r.Agent, Tool: r.Tool,
	}})
}

func (a *app) printContent(r *audit.Record, request jsontext.Value) error {
	if a.json {
		return a.emit(struct {
			*audit.Record `json:",inline"`
			Content       jsontext.Value `json:"content"`
		}{r, request})
	}
	if err := audit.Draw(a.stdout, []*audit.Node{{Record: r}}); err != nil {
		return err
	}
	_, err := fmt.Fprintln(a.stdout, termtext.JSON(request))
	return err
}
