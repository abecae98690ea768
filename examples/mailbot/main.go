// Mailbot is something to guard in docs/getting-started.md: an A2A agent, the MCP
// server that has its tools, and a client. None of them knows about hopguard.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
)

const usage = `usage:
  mailbot tools ADDRESS          serve the mail tools, at /mcp
  mailbot agent ADDRESS MCP_URL  serve an assistant that uses the tools at MCP_URL
  mailbot ask AGENT_URL TEXT     send a message, with $TOKEN and $CHAT_KEY if they are set`

func main() {
	flag.Usage = func() { fmt.Fprintln(os.Stderr, usage) }
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "mailbot:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 2 && args[0] == "tools":
		return http.ListenAndServe(args[1], mailServer())
	case len(args) == 3 && args[0] == "agent":
		return http.ListenAndServe(args[1], assistant("http://"+args[1], args[2]))
	case len(args) == 3 && args[0] == "ask":
		return ask(context.Background(), args[1], args[2])
	}
	return errors.New(usage)
}
