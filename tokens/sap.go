package tokens

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"
)

// xsuaaAudiences returns the applications that an XSUAA token is for, as SAP's
// own library reads them.
func xsuaaAudiences(c claims) []string {
	var all []string
	audiences := c.list("aud")
	for _, audience := range audiences {
		application, _, _ := strings.Cut(audience, ".") // what follows is a namespace
		all = append(all, audience, application)
	}
	// Scopes count only when there is no aud. A token for another application
	// may have this one's scopes, and that application could replay it here.
	if len(audiences) == 0 {
		for _, scope := range c.list("scope") {
			if application, _, prefixed := strings.Cut(scope, "."); prefixed {
				all = append(all, application)
			}
		}
	}
	all = append(all, c.list("azp")...)
	// "sb-c1!b9|travel!b1" is an instance that the service broker travel!b1 made,
	// and its tokens are good at that broker.
	var brokers []string
	for _, application := range all {
		_, broker, _ := strings.Cut(application, "|")
		if strings.Contains(broker, "!b") {
			brokers = append(brokers, broker)
		}
	}
	return append(all, brokers...)
}

const cachedTenants = 10_000

// A tenantChecker asks SAP Cloud Identity Services whether an application takes
// tokens of a given tenant and client. One key signs for them all, so the
// signature does not say. The service answers by serving its keys, or by
// refusing them with HTTP 400, when the request has the three in its headers.
type tenantChecker struct {
	keys    *keyCache
	answers *otter.Cache[tenantQuestion, tenantAnswer]
}

type tenantQuestion struct {
	application, tenant, client string
}

type tenantAnswer struct {
	accepted bool
	until    time.Time
}

func newTenantChecker(keys *keyCache) *tenantChecker {
	return &tenantChecker{keys, otter.Must(&otter.Options[tenantQuestion, tenantAnswer]{MaximumSize: cachedTenants})}
}

// accepting returns those of the applications that take the token, and until
// when that answer is good. Call it only for a token whose signature is good,
// or a stranger could have the service asked without limit.
func (t *tenantChecker) accepting(ctx context.Context, applications []string, c claims, now time.Time) ([]string, time.Time, error) {
	var accepting []string
	until := now.Add(keysMaxAge)
	for _, application := range applications {
		answer, err := t.answer(ctx, tenantQuestion{application, c.first("app_tid", "zone_uuid"), c.first("azp")}, now)
		if err != nil {
			return nil, time.Time{}, err
		}
		if answer.accepted {
			accepting = append(accepting, application)
		}
		until = earlier(until, answer.until)
	}
	if len(accepting) == 0 {
		return nil, time.Time{}, errors.New("the token is for no agent's audience that its issuer allows for the token's app_tid and azp")
	}
	return accepting, until, nil
}

func (t *tenantChecker) answer(ctx context.Context, q tenantQuestion, now time.Time) (tenantAnswer, error) {
	if known, ok := t.answers.GetIfPresent(q); ok && !now.Before(known.until) {
		t.answers.Invalidate(q)
	}
	return t.answers.Get(ctx, q, otter.LoaderFunc[tenantQuestion, tenantAnswer](func(ctx context.Context, q tenantQuestion) (tenantAnswer, error) {
		// Others may be waiting for this answer, so one caller may not cancel it.
		return t.ask(context.WithoutCancel(ctx), q, now)
	}))
}

func (t *tenantChecker) ask(ctx context.Context, q tenantQuestion, now time.Time) (tenantAnswer, error) {
	published, err := t.keys.get(ctx, now)
	if err != nil {
		return tenantAnswer{}, err
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, published.JWKSURL, nil)
	if err != nil {
		return tenantAnswer{}, err
	}
	r.Header.Set("x-client_id", q.application)
	r.Header.Set("x-app_tid", q.tenant)
	r.Header.Set("x-azp", q.client)
	_, err = fetch(t.keys.client, r)
	if refusal, ok := errors.AsType[*statusError](err); ok && refusal.status == http.StatusBadRequest {
		return tenantAnswer{until: now.Add(keysFresh)}, nil
	}
	if err != nil {
		return tenantAnswer{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return tenantAnswer{accepted: true, until: now.Add(keysMaxAge)}, nil
}

// ourAudiences returns those of a token's audiences that are among ours, or all
// of them if ours is empty.
func ourAudiences(audiences, ours []string) []string {
	if len(ours) == 0 {
		return audiences
	}
	return slices.DeleteFunc(slices.Clone(audiences), func(a string) bool { return !slices.Contains(ours, a) })
}
