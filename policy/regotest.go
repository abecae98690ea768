package policy

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/cover"
	"github.com/open-policy-agent/opa/v1/tester"
)

// A TestReport is the outcome of a policy's Rego tests.
type TestReport struct {
	Tests    []TestResult   `json:"tests"`
	Coverage []FileCoverage `json:"coverage"` // of the files that are not tests
}

// TestResult is the outcome of one test rule.
type TestResult struct {
	Name    string `json:"name"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Outcome string `json:"outcome"`          // pass, fail or skip
	Output  string `json:"output,omitempty"` // from print, and any error
}

// FileCoverage says how much of a file the tests reached.
type FileCoverage struct {
	File       string  `json:"file"`
	Percent    float64 `json:"percent"`
	NotCovered []int   `json:"not_covered"` // lines
}

// Count returns how many tests had an outcome.
func (r *TestReport) Count(outcome string) (n int) {
	for _, t := range r.Tests {
		if t.Outcome == outcome {
			n++
		}
	}
	return n
}

// Test runs the Rego tests at path, under the checks and restrictions of Load.
// A failed test is in the report, and is not an error.
func Test(ctx context.Context, path string) (*TestReport, error) {
	p, err := readProgram(path, nil)
	if err != nil {
		return nil, err
	}
	covered := cover.New()
	results, err := tester.NewRunner().
		SetCompiler(p.newCompiler().WithEnablePrintStatements(true)).SetStore(p.store).SetModules(p.modules).
		SetCoverageQueryTracer(covered).RaiseBuiltinErrors(true).CapturePrintOutput(true).
		RunTests(ctx, p.txn)
	if err != nil {
		return nil, p.located(err)
	}
	report := &TestReport{}
	for r := range results {
		t := TestResult{Name: r.Name, File: p.file(r.Location), Line: r.Location.Row, Outcome: "fail", Output: string(r.Output)}
		switch {
		case r.Error != nil:
			t.Output += p.located(r.Error).Error()
		case r.Skip:
			t.Outcome = "skip"
		case r.Pass():
			t.Outcome = "pass"
		}
		report.Tests = append(report.Tests, t)
	}
	slices.SortFunc(report.Tests, func(a, b TestResult) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })

	files := covered.Report(p.modules).Files
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if isTest(name) {
			continue
		}
		c := FileCoverage{File: filepath.Join(p.dir, name), Percent: files[name].Coverage}
		for _, missed := range files[name].NotCovered {
			c.NotCovered = append(c.NotCovered, missed.Start.Row)
		}
		c.NotCovered = slices.Compact(c.NotCovered)
		report.Coverage = append(report.Coverage, c)
	}
	return report, nil
}

func isTest(file string) bool { return strings.HasSuffix(file, "_test.rego") }
