package cardverify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A Result is the outcome of one check, for people.
type Result struct {
	Check  Check  `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"` // may quote the card
}

// A Status says how a check ended.
type Status string

// The statuses.
const (
	Passed  Status = "ok"
	Failed  Status = "fail"
	Skipped Status = "skip"
)

// Report makes every check that it can, where Verify stops at the first failure.
// It fetches the card, or examines file if the source has no URL. Unlike Verify,
// it also fails a card that asks only for credentials that cannot be checked.
func (s *Source) Report(ctx context.Context, file []byte) []Result {
	var results []Result
	for _, check := range []Check{CheckTLS, CheckRedirects, CheckOrigin, CheckShape, CheckSignature, CheckSchemes} {
		results = append(results, Result{check, Skipped, "not reached"})
	}
	set := func(check Check, status Status, detail string) {
		if i := slices.IndexFunc(results, func(r Result) bool { return r.Check == check }); i >= 0 {
			results[i] = Result{check, status, detail}
		} else {
			results = slices.Insert(results, 0, Result{check, status, detail})
		}
	}
	fail := func(err error) {
		if e, ok := errors.AsType[*Error](err); ok {
			set(e.Check, Failed, e.Err.Error())
		}
	}

	if s.url == nil {
		for _, check := range []Check{CheckTLS, CheckRedirects, CheckOrigin} {
			set(check, Skipped, "a file")
		}
	} else {
		var err error
		file, err = s.Fetch(ctx)
		if err != nil {
			fail(err)
			return results
		}
		set(CheckTLS, Passed, map[string]string{"https": "certificate verified", "http": "plain HTTP, which is allowed to this host"}[s.url.Scheme])
		set(CheckRedirects, Passed, "none left the origin")
	}
	c, failures := s.examine(file, s.keysAtJKU(ctx))
	if c != nil {
		if s.url != nil {
			set(CheckOrigin, Passed, "every interface is at "+origin(s.url))
		}
		set(CheckShape, Passed, c.describe())
		set(CheckSignature, Skipped, "the card is unsigned")
		if sig := c.Signature; sig != nil {
			set(CheckSignature, Passed, fmt.Sprintf("key %q, in the %s form", sig.KeyID, sig.Form))
		}
		status, detail := describeSecurity(c.Security, c.Unsigned)
		set(CheckSchemes, status, detail)
	}
	for _, err := range failures {
		fail(err)
	}
	return results
}

func (c *Card) describe() string {
	var interfaces []string
	for _, i := range c.Interfaces {
		interfaces = append(interfaces, i.Binding+" "+i.Version)
	}
	detail := fmt.Sprintf("%q speaks %s", c.Name, strings.Join(slices.Compact(interfaces), ", "))
	if len(c.Ignored) > 0 {
		detail += "; left off: " + strings.Join(c.Ignored, ", ")
	}
	return detail
}

func describeSecurity(signed, unsigned Security) (Status, string) {
	status := Passed
	var parts []string
	add := func(who string, requirements []Requirement) {
		for _, r := range requirements {
			if !slices.ContainsFunc(r, Alternative.Checkable) {
				status = Failed
			}
			if part := who + r.String(); !slices.Contains(parts, part) {
				parts = append(parts, part)
			}
		}
	}
	add("callers need ", signed.Card)
	add("a skill needs ", slices.Concat(signed.Skills...))
	add("not signed: ", unsigned.All())
	if len(parts) == 0 {
		return status, "the card asks for nothing"
	}
	return status, strings.Join(parts, "; ")
}
