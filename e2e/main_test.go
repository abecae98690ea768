// Package e2e tests the built binary against real agents, clients, identity
// providers and databases, all on loopback.
package e2e

import (
	"testing"

	"github.com/hopguard/hopguard/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
