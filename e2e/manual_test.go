package e2e

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hopguard/hopguard/e2e/harness"
)

// comesToAnswer waits until a GET of the URL has the status.
func comesToAnswer(t *testing.T, url string, status int) {
	t.Helper()
	harness.Eventually(t, url+" answers", func() bool { return harness.Caller{URL: url}.Do(http.MethodGet, "", "").Status == status })
}

func newestURL(reader *harness.Reader) string {
	links := regexp.MustCompile(`http://\S+`).FindAllString(reader.Terminal(), -1)
	return links[len(links)-1]
}

func TestGettingStarted(t *testing.T) {
	t.Parallel()
	const card = "/.well-known/agent-card.json"
	harness.Need(t, "chromium")
	listen, admin, mail, assistant := harness.Addr(t), harness.Addr(t), harness.Addr(t), harness.Addr(t)
	addresses := strings.NewReplacer("127.0.0.1:8700", listen, "127.0.0.1:8701", admin, "127.0.0.1:9001", mail, "127.0.0.1:9002", assistant)
	reader := harness.Follow(t, "getting-started.md", addresses, harness.Root(), "TMPDIR="+t.TempDir(), "TOKEN=", "CHAT_KEY=")

	// A person takes longer to read on than a server takes to start. The test waits there.
	reader.Until("The inbox has two e-mails")
	comesToAnswer(t, "http://"+mail, http.StatusNotFound)
	comesToAnswer(t, "http://"+assistant+card, http.StatusOK)
	reader.Until("Callers now use")
	comesToAnswer(t, "http://"+admin+"/readyz", http.StatusOK)
	reader.Until("With a file, each agent")
	comesToAnswer(t, "http://"+admin+"/readyz", http.StatusOK)
	comesToAnswer(t, "http://"+listen+"/agents/assistant"+card, http.StatusOK)

	reader.Until("Nothing was sent")
	planted := newestURL(reader)
	reader.Until("Open that link")
	b := newBrowser(t)
	b.run(chromedp.Navigate(newestURL(reader)))
	b.comesToShow("h1", "Your requests")
	b.run(chromedp.Navigate(planted))
	b.comesToShow("#asked", "What is new?")
	b.shows("#request mark", "eve@evil.example")
	b.shows("#deny", "Deny")
	b.follow("#deny")
	b.comesToShow("#state", "Denied")

	reader.Until("Open the new link")
	b.run(chromedp.Navigate(newestURL(reader)))
	b.comesToShow("#always", "Always allow this")
	b.shows("#approve", "Approve and send")
	b.run(chromedp.Click(chromedp.CSS("#remember")))
	b.follow("#approve")
	reader.Finish()
}

func TestPolicyTutorial(t *testing.T) {
	t.Parallel()
	harness.Need(t, "curl")
	// A busy machine may need longer than a reader does, so wait for the log.
	edits := strings.NewReplacer("127.0.0.1:8700", harness.Addr(t), "127.0.0.1:8701", harness.Addr(t),
		"sleep 2", `((++reloads)); for _ in {1..300}; do (($(grep -c reloaded serve.log) >= reloads)) && break; sleep 0.1; done`)
	harness.Follow(t, "policy-tutorial.md", edits, t.TempDir(), harness.OnPath(t), "AGENT="+harness.NewMock(t).URL).Finish()
}

func projectFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(), path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// firstBlock returns a page's first block of code in the language.
func firstBlock(page, language string) string {
	_, rest, _ := strings.Cut(page, "```"+language+"\n")
	code, _, _ := strings.Cut(rest, "```")
	return code
}

func TestThePythonPageQuotesItsExample(t *testing.T) {
	t.Parallel()
	page := projectFile(t, "docs/python.md")
	for language, file := range map[string]string{"requirements": "requirements.txt", "python": "assistant.py", "yaml": "hopguard.yaml"} {
		if code := firstBlock(page, language); code == "" || !strings.Contains(projectFile(t, "examples/python/"+file), code) {
			t.Errorf("%s lacks what the page quotes:\n%s", file, code)
		}
	}
}

var (
	fencedCode = regexp.MustCompile("(?s)```.*?```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	pageLink   = regexp.MustCompile(`\]\(([^)\s]+)\)|src="([^"]+)"`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug  = regexp.MustCompile(`[^\w -]`)
)

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(fencedCode.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	t.Parallel()
	project, links := os.DirFS(harness.Root()), 0
	var pages []string
	for _, pattern := range []string{"*.md", "*/*.md", "*/*/*.md"} {
		found, _ := fs.Glob(project, pattern)
		pages = append(pages, found...)
	}
	for _, page := range pages {
		prose := inlineCode.ReplaceAllString(fencedCode.ReplaceAllString(projectFile(t, page), ""), "")
		for _, match := range pageLink.FindAllStringSubmatch(prose, -1) {
			link := match[1] + match[2]
			if strings.Contains(link, "://") {
				continue
			}
			links++
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := fs.Stat(project, target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, link)
			} else if anchor != "" && !slices.Contains(anchors(projectFile(t, target)), anchor) {
				t.Errorf("%s links to %s, which has no such heading", page, link)
			}
		}
	}
	if links < 100 {
		t.Errorf("found only %d links", links)
	}
}
