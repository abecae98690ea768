package policy

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/bundle"
	"google.golang.org/protobuf/proto"
)

// In Rego 2 this refuses a token with no amr. In Rego 1 it lets it through.
const needsMFA = "package hopguard\ndeny contains \"mfa\" if not \"mfa\" in input.subject.claims.amr\n"

func TestAnUnpackedBundleKeepsItsRegoVersion(t *testing.T) {
	const v2 = `{"revision": "", "roots": [""], "rego_version": 2}`
	binary := string(must(proto.Marshal(must(bundle.ManifestToProto(&bundle.Manifest{RegoVersion: new(2)})))))
	for name, files := range map[string][]string{
		"at the top":      {".manifest", v2, "p.rego", needsMFA},
		"rules below":     {".manifest", v2, "a/b/p.rego", needsMFA},
		"in a subfolder":  {"a/.manifest", v2, "a/p.rego", needsMFA, "b/q.rego", "package other"},
		"BOM and CRLF":    {".manifest", "\uFEFF" + v2 + "\r\n", "p.rego", needsMFA},
		"for one file":    {".manifest", `{"rego_version": 1, "file_rego_versions": {"/a/p.rego": 2}}`, "a/p.rego", needsMFA},
		"with no slash":   {"x/.manifest", `{"file_rego_versions": {"a/*.rego": 2}}`, "x/a/p.rego", needsMFA},
		"in protobuf":     {".manifest.pb", binary, "p.rego", needsMFA},
		"by an import":    {"p.rego", strings.Replace(needsMFA, "\n", "\nimport rego.v2\n", 1)},
		"in old Rego too": {".manifest", `{"rego_version": 0}`, "p.rego", "package hopguard\ndeny[\"mfa\"] { not input.subject.claims.amr }"},
	} {
		e, err := Load(Options{Path: folder(t, files...)})
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		without, with := must(e.Decide(t.Context(), input(`{}`))), must(e.Decide(t.Context(), input(`{"subject":{"claims":{"amr":["mfa"]}}}`)))
		if without.Verdict() != "deny" || with.Verdict() != "allow" {
			t.Errorf("%s: %s with no amr, and %s with mfa", name, without.Verdict(), with.Verdict())
		}
	}
}

func TestPolicyTestsObeyTheManifest(t *testing.T) {
	report := must(Test(t.Context(), folder(t, ".manifest", `{"rego_version": 2}`, "p.rego", needsMFA,
		"p_test.rego", "package hopguard\ntest_no_amr if count(deny) == 1 with input as {}")))
	if report.Count("pass") != 1 {
		t.Errorf("%+v", report.Tests)
	}
}

func TestABrokenManifestStopsTheLoad(t *testing.T) {
	for _, manifest := range []string{`{"rego_version": `, `{"rego_version": "2"}`, `{"rego_version": 9}`} {
		if _, err := Load(Options{Path: folder(t, ".manifest", manifest, "p.rego", needsMFA)}); err == nil || !strings.Contains(err.Error(), ".manifest") {
			t.Errorf("%s: %v", manifest, err)
		}
	}
}

func TestAChangedManifestIsReloaded(t *testing.T) {
	dir := folder(t, "p.rego", needsMFA)
	var log syncBuffer
	current := must(Watch(t.Context(), Options{Path: dir}, slog.New(slog.NewTextHandler(&log, nil))))
	before := current().Digest()
	write(t, filepath.Join(dir, ".manifest"), `{"rego_version": 2}`)
	log.await(t, "policies reloaded")
	if d := must(current().Decide(t.Context(), input(`{}`))); d.Verdict() != "deny" || current().Digest() == before {
		t.Errorf("%s, under the digest %s", d.Verdict(), current().Digest())
	}
}
