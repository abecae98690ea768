// Package policies holds the built-in Rego, and the schema of the input that
// it and the operator's policies read.
package policies

import _ "embed"

// Builtin is the Rego that checks edges, depth, cycles and taint.
//
//go:embed builtin.rego
var Builtin string

// Schema is the JSON Schema of a policy's input.
//
//go:embed input.schema.json
var Schema string
