package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

func TestCIAllowsOnlySkipsForWantOfShared(t *testing.T) {
	t.Parallel()
	const (
		lacksShared  = "=== RUN   TestA/corpus\n    a_test.go:9: ../shared is absent\n=== CONT  TestC\n--- PASS: TestA (0.00s)\n    --- SKIP: TestA/corpus (0.00s)\n"
		lacksProgram = "=== CONT  TestB\n    b_test.go:9: chromium is not installed\n--- SKIP: TestB (0.00s)\n"
	)
	for _, c := range []struct {
		log, shared string
		passes      bool
	}{
		{lacksShared, "", true},
		{lacksShared, "present", false},
		{lacksShared + lacksProgram, "", false},
	} {
		awk := exec.Command(harness.Need(t, "awk"), "-v", "shared="+c.shared, "-f", filepath.Join(harness.Root(), ".ci/skips.awk"))
		awk.Stdin = strings.NewReader(c.log)
		if out, err := awk.CombinedOutput(); (err == nil) != c.passes {
			t.Errorf("with shared=%q and the log\n%s%v: %s", c.shared, c.log, err, out)
		}
	}
}
