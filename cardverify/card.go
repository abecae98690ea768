package cardverify

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/url"
	"slices"
	"strings"
)

// The bindings.
const (
	JSONRPC = "JSONRPC"
	REST    = "HTTP+JSON"
	GRPC    = "GRPC"
)

// A Card has passed [Source.Verify]. If it is signed, its fields hold only what
// the signature covers. It must not be modified.
type Card struct {
	Name, Version, Provider   string
	Skills                    []string // their ids
	Streaming, Push, Extended bool

	// Interfaces are those of a known binding and version, best first.
	Interfaces []Interface
	// Ignored describes the other interfaces.
	Ignored []string

	Security Security
	// Unsigned is the security that the card states if its signature covers only
	// part of it, since most SDKs do not sign a requirement that has no scopes. Use it
	// only to ask more of callers, because anyone on the way could have changed it.
	Unsigned Security

	// Signature is nil if the card has none.
	Signature *Signature

	doc object // the card, or only its signed part if it is signed
}

// An Interface is an endpoint of the agent.
type Interface struct {
	Binding    string
	Version    string // "0.3" or "1.0"
	Tenant     string
	Advertised string   // the URL in the card
	URL        *url.URL // where to dial; nil for a card from a file
}

func readCard(doc object) (*Card, error) {
	capabilities := as[object](doc["capabilities"])
	c := &Card{
		Name:      as[string](doc["name"]),
		Version:   as[string](doc["version"]),
		Provider:  as[string](as[object](doc["provider"])["organization"]),
		Streaming: as[bool](capabilities["streaming"]),
		Push:      as[bool](capabilities["pushNotifications"]),
		Extended:  as[bool](capabilities["extendedAgentCard"]) || as[bool](doc["supportsAuthenticatedExtendedCard"]),
		doc:       doc,
	}
	if strings.TrimSpace(c.Name) == "" {
		return nil, errors.New(`the card has no "name"`)
	}
	skills, ok := doc["skills"].([]any)
	if !ok && doc["skills"] != nil {
		return nil, errors.New(`"skills" is not a list`)
	}
	for _, skill := range skills {
		c.Skills = append(c.Skills, skillID(skill))
	}
	return c, c.readInterfaces()
}

// skillID returns a skill's id, or else its name. Real cards have skills with no id, and skills that are just a string.
func skillID(skill any) string {
	return cmp.Or(as[string](as[object](skill)["id"]), as[string](as[object](skill)["name"]), as[string](skill))
}

const maxInterfaces = 256

func (c *Card) readInterfaces() error {
	supported, additional := objects(c.doc["supportedInterfaces"]), objects(c.doc["additionalInterfaces"])
	if len(supported)+len(additional) > maxInterfaces {
		return errors.New("the card has too many interfaces")
	}
	for _, entry := range supported {
		c.addInterface(entry["url"], entry["protocolBinding"], cmp.Or(as[string](entry["protocolVersion"]), "1.0"), entry["tenant"])
	}
	// Tutorials put "1.0" on cards of the 0.3 shape, whose agents speak 0.3.
	version := "0.3"
	if len(supported) > 0 {
		version = cmp.Or(as[string](c.doc["protocolVersion"]), version)
	}
	c.addInterface(c.doc["url"], c.doc["preferredTransport"], version, nil)
	for _, entry := range additional {
		c.addInterface(entry["url"], entry["transport"], version, nil)
	}
	switch {
	case len(c.Interfaces) > 0:
		return nil
	case len(c.Ignored) > 0:
		return errors.New("the card has no interface that can be checked, only " + strings.Join(c.Ignored, ", "))
	}
	return errors.New(`the card names no endpoint: it needs "url" or "supportedInterfaces"`)
}

var (
	bindings = map[string]string{"": JSONRPC, "JSONRPC": JSONRPC, "JSON-RPC": JSONRPC, "HTTP+JSON": REST, "REST": REST, "GRPC": GRPC}
	versions = map[string]string{"0": "0.3", "1": "1.0"}
)

func (c *Card) addInterface(address, binding any, version string, tenant any) {
	major, _, _ := strings.Cut(strings.TrimPrefix(version, "v"), ".")
	i := Interface{
		Binding:    bindings[strings.ToUpper(as[string](binding))],
		Version:    versions[major],
		Tenant:     as[string](tenant),
		Advertised: strings.TrimSpace(as[string](address)),
	}
	switch {
	case i.Advertised == "":
	case i.Binding == "" || i.Version == "" || i.Binding == GRPC && i.Version == "0.3":
		c.Ignored = append(c.Ignored, cmp.Or(as[string](binding), JSONRPC)+" "+version)
	case !slices.Contains(c.Interfaces, i):
		c.Interfaces = append(c.Interfaces, i)
	}
}

// Digest identifies the card's content, or the signed part of that, and the key that
// signed it. It stays the same if the card is formatted differently or signed again.
func (c *Card) Digest() string {
	sum := sha256.Sum256(encode(c.pinned()))
	return hex.EncodeToString(sum[:16])
}
