package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/hopguard/hopguard/internal/config"
	"github.com/hopguard/hopguard/internal/signin"
	"github.com/hopguard/hopguard/internal/store"
)

var errNotListed = errors.New("you are not among the people in console.allow")

// Link returns a URL that signs the operator in, once.
func Link(ctx context.Context, cfg *config.Config, st *store.Store, operator string) (string, error) {
	c := &console{Options{Config: cfg, Store: st}}
	return c.site().Link(ctx, signin.Person{Subject: operator})
}

func (c *console) site() *signin.Site {
	settings := c.Config.Console
	site := &signin.Site{Name: "console", URL: settings.URL, Admit: c.admit, Prompt: c.prompt, Store: c.Store, Log: c.Log}
	if settings.Issuer != "" {
		listed, _ := c.Config.ListedIssuer(settings.Issuer)
		site.Providers = []signin.Provider{{Issuer: settings.Issuer, ClientID: settings.ClientID, ClientSecret: settings.ClientSecret, CA: listed.CA}}
	}
	return site
}

// admit lets in the people in console.allow, and whoever was given a link.
func (c *console) admit(p signin.Person) error {
	listed := slices.ContainsFunc(c.Config.Console.Allow, func(entry string) bool {
		// The lengths must match because EqualFold takes the Kelvin sign for a k,
		// so that an address which has one could pass for a listed one.
		return entry == p.Subject || p.Email != "" && len(entry) == len(p.Email) && strings.EqualFold(entry, p.Email)
	})
	if p.ByLink || listed && p.Issuer == c.Config.Console.Issuer {
		return nil
	}
	return errNotListed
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
