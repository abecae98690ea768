package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

func TestThreatModelNamesRealTests(t *testing.T) {
	var sources strings.Builder
	for _, pattern := range []string{"*/*_test.go", "bench/*/*_test.go", "internal/*/*_test.go", "internal/*/*/*_test.go", "internal/*/*/*/*_test.go"} {
		files, _ := filepath.Glob(filepath.Join(harness.Root(), pattern))
		for _, file := range files {
			source, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			sources.Write(source)
		}
	}
	page, err := os.ReadFile(filepath.Join(harness.Root(), "docs/threat-model.md"))
	names := regexp.MustCompile(`Test[A-Z]\w+`).FindAllString(string(page), -1)
	if len(names) == 0 {
		t.Fatal("the threat model names no test:", err)
	}
	for _, name := range names {
		if !strings.Contains(sources.String(), "func "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
}
