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
	check := map[string]string{
		module + "internal/protocol": "a check is written once, and knows no protocol",
		module + "proxy":             "the path calls the checks",
	}
	adapter := map[string]string{
		module + "internal/store":   "an adapter is a codec, and remembers nothing",
		module + "internal/targets": "an adapter reaches a target only through a permit",
	}
	for pkg, forbidden := range map[string]map[string]string{
		"cardverify": library, "tokens": library, "policy": library, "sanitize": library,
		"internal/call": check, "internal/identity": check, "internal/authority": check, "internal/ownership": check,
		"internal/taint": check, "internal/approvals": check, "internal/limits": check, "internal/mandate": check, "internal/acp": check, "internal/commerce": check,
		"internal/protocol/...": adapter,
		"cmd/hopguard": {
			module + "e2e": "test code must not reach the binary", module + "internal/pgtest": "likewise", module + "internal/call/calltest": "likewise",
			module + "internal/mandate/mandatetest": "likewise",
		},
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
