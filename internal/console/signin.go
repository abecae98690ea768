package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/confirm"
	"github.com/hopguard/hopguard/internal/signin"
	"github.com/hopguard/hopguard/internal/store"
)

var errNotListed = errors.New("you are not among the people in console.allow, console.approvers or console.auditors")

// Link returns a URL that signs the operator in, once.
func Link(ctx context.Context, cfg *config.Config, st *store.Store, operator string) (string, error) {
	c := &console{Options: Options{Config: cfg, Store: st}}
	return c.site().Link(ctx, signin.Person{Subject: operator})
}

func (c *console) site() *signin.Site {
	settings := c.Config.Console
	site := &signin.Site{Name: "console", URL: settings.URL, Admit: c.admit, Prompt: c.prompt, Store: c.Store, Log: c.Log}
	if settings.Issuer != "" {
		client := config.SignIn{Issuer: settings.Issuer, ClientID: settings.ClientID, ClientSecret: settings.ClientSecret}
		site.Providers = []signin.Provider{confirm.Provider(c.Config, client)}
	}
	return site
}

func (c *console) admit(p signin.Person) error {
	if c.rightsOf(p) == 0 {
		return errNotListed
	}
	return nil
}

func (c *console) prompt(w http.ResponseWriter, p signin.Prompt) {
	page := struct {
		signin.Prompt
		Command string
	}{p, cmp.Or(c.LinkCommand, "hopguard console")}
	if err := render(w, p.Status, layout{Page: "signin", Title: "Sign in", Data: page}); err != nil {
		http.Error(w, p.Message, p.Status)
	}
}
