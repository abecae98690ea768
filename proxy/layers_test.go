package proxy

import (
	"os/exec"
	"strings"
	"testing"
)

const module = "github.com/hopguard/hopguard/"

func TestLayers(t *testing.T) {
	library := map[string]string{
		module + "proxy":     "a library is usable without the proxy",
		module + "internal/": "a library's users cannot import internal types",
	}
	for pkg, forbidden := range map[string]map[string]string{
		"cardverify": library, "tokens": library, "policy": library, "sanitize": library,
		"internal/protocol/a2a/wire": {module + "internal/store": "a binding is a codec, and checks nothing", module + "tokens": "likewise"},
		"cmd/hopguard":               {module + "e2e": "test code must not reach the binary", module + "internal/pgtest": "likewise"},
	} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+pkg).Output()
		if err != nil {
			t.Fatalf("%s: %v", pkg, err)
		}
		for dep := range strings.FieldsSeq(string(out)) {
			for prefix, why := range forbidden {
				if strings.HasPrefix(dep, prefix) {
					t.Errorf("%s imports %s: %s", pkg, dep, why)
				}
			}
		}
	}
}
