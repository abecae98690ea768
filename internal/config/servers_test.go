package config

import (
	"path/filepath"
	"testing"
)

func TestServersAreAmongTheAgents(t *testing.T) {
	const text = `
mcp:
  mail:
    url: https://mail.internal/mcp/
    requires: [mail:read]
    tools:
      read_inbox: {side_effects: false}
      send.email: {requires: [mail:send], output: trusted}
      purge: {hidden: true}
      undecided: {side_effects: }
      named:
  files:
    command: [bin/files, /srv/docs]
    unconfined: true
    env: {API_KEY: a-long-secret, KEY_FILE: /etc/files/key, ROOT: documents}
agents:
  assistant: {url: "https://assistant.internal", side_effects: false, may_call: [mail, files/read_text_file]}
`
	dir := t.TempDir()
	cfg := mustLoad(t, dir, text)
	mail, files := cfg.Agents["mail"], cfg.Agents["files"]
	const public = "http://127.0.0.1:8700/mcp/mail"
	same(t, "URLs", []string{mail.URL, mail.PublicURL, mail.Audience, files.URL}, []string{"https://mail.internal/mcp", public, public, "stdio:files"})
	same(t, "modes", []string{mail.Credential.Mode, files.Credential.Mode}, []string{Minted, NoCredential})
	same(t, "command", files.MCP.Command, []string{filepath.Join(dir, "bin/files"), "/srv/docs"})
	same(t, "secrets", cfg.Secrets(), []string{"a-long-secret"})
	same(t, "send.email", *mail.MCP.Tool("send.email"), Tool{SideEffects: true, Requires: []string{"mail:send"}, Output: "trusted"})
	for name, want := range map[string]bool{"read_inbox": false, "purge": true, "undecided": true, "named": true, "unnamed": true} {
		same(t, name, mail.MCP.Tool(name).SideEffects, want)
	}
	assistant := cfg.Agents["assistant"]
	same(t, "edges", []bool{assistant.Calls("mail"), assistant.Calls("files"), assistant.Calls("file")}, []bool{true, true, false})
}
