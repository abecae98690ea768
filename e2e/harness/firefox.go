package harness

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// A Firefox is one tab of Debian's Firefox, headless. Debian has no geckodriver,
// so this speaks Marionette, the protocol behind it: a length, a colon, and JSON.
type Firefox struct {
	t    testing.TB
	conn net.Conn
	in   *bufio.Reader
}

// With no DNS, it reaches only the addresses that a test gives it.
const firefoxPreferences = `
user_pref("marionette.port", %s);
user_pref("network.dns.disabled", true);
user_pref("network.trr.mode", 5);
user_pref("network.connectivity-service.enabled", false);
`

// NewFirefox starts a browser that ends with the test.
func NewFirefox(t testing.TB) *Firefox {
	t.Helper()
	program, profile, addr := Need(t, "firefox-esr"), t.TempDir(), Addr(t)
	_, port, _ := net.SplitHostPort(addr)
	check(t, os.WriteFile(filepath.Join(profile, "user.js"), fmt.Appendf(nil, firefoxPreferences, port), 0o600))
	cmd := exec.Command(program, "--headless", "--marionette", "--no-remote", "--profile", profile, "--window-size", "1280,900")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), "HOME="+profile), child
	check(t, cmd.Start())
	f := &Firefox{t: t}
	t.Cleanup(func() {
		if f.conn != nil {
			_, _ = f.try("Marionette:Quit", `{}`) // so that its helper processes leave the profile alone
			_, _ = io.Copy(io.Discard, f.in)
		}
		_, _ = cmd.Process.Kill(), cmd.Wait()
	})
	Eventually(t, "Firefox listens", func() bool {
		f.conn, _ = net.Dial("tcp", addr)
		return f.conn != nil
	})
	f.in = bufio.NewReader(f.conn)
	_, err := f.read() // its greeting
	check(t, err)
	f.Do("WebDriver:NewSession", `{}`)
	return f
}

// Do sends a command, such as "WebDriver:Navigate", and returns its result.
func (f *Firefox) Do(command, params string) JSON {
	f.t.Helper()
	result, err := f.try(command, params)
	check(f.t, err)
	return result
}

// Evaluate returns the value of an expression in the page, as text. It fails while a page is on its way.
func (f *Firefox) Evaluate(expression string) (string, error) {
	result, err := f.try("WebDriver:ExecuteScript", `{"args":[],"script":`+Quote("return String("+expression+")")+`}`)
	return result.Str("value"), err
}

func (f *Firefox) try(command, params string) (JSON, error) {
	message := `[0,1,` + Quote(command) + `,` + params + `]`
	if _, err := fmt.Fprintf(f.conn, "%d:%s", len(message), message); err != nil {
		return "", err
	}
	reply, err := f.read() // [1, id, error, result]
	if failure := reply.Str("2.message"); failure != "" {
		return "", fmt.Errorf("%s: %s", command, failure)
	}
	return reply.Get("3"), err
}

func (f *Firefox) read() (JSON, error) {
	if err := f.conn.SetReadDeadline(time.Now().Add(4 * patience)); err != nil {
		return "", err
	}
	var length int
	if _, err := fmt.Fscanf(f.in, "%d:", &length); err != nil {
		return "", err
	}
	message := make([]byte, length)
	_, err := io.ReadFull(f.in, message)
	return JSON(message), err
}
