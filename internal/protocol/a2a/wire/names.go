package wire

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/hopguard/hopguard/internal/protocol/jsontree"
)

// A PushConfig says where an agent sends notifications about a task.
type PushConfig struct {
	ID, TaskID, URL, Token, Scheme, Credentials string
	// Version is the version of A2A that the webhook expects, if that is not the
	// one in which the agent was called. Request.Translate sets it.
	Version string `json:",omitzero"`
}

// names are the things that a request or a push configuration names, gathered
// from every place that can name them.
type names struct {
	tenant, task, context, config   string
	url, token, scheme, credentials string
	references                      []string
}

// lift gathers the names in n and removes them from it. It removes a push
// configuration whole, because a member that hopguard does not know could be
// the webhook's secret, which the agent must not get.
func (f *names) lift(n *node) error {
	var err error
	n.Remove(func(c *node) bool {
		if err != nil || c.Tag == roleUnknown || c.Tag == rolePart {
			return false
		}
		if isName(c) {
			err = f.note(c.Tag, strings.Clone(c.Text()))
			return true
		}
		isListOfNames := c.Is('[') && isName(c.First())
		err = f.lift(c)
		return isListOfNames || c.Tag == rolePush
	})
	return err
}

func (f *names) note(r role, value string) error {
	switch r {
	case roleTask:
		return agree(&f.task, value, "task")
	case roleContext:
		return agree(&f.context, value, "context")
	case roleTenant:
		return agree(&f.tenant, value, "tenant")
	case roleConfig:
		return agree(&f.config, value, "push configuration")
	case roleURL:
		return agree(&f.url, value, "webhook")
	case roleToken:
		return agree(&f.token, value, "webhook token")
	case roleCredentials:
		return agree(&f.credentials, value, "webhook credential")
	case roleScheme:
		f.scheme = cmp.Or(f.scheme, value)
	case roleResource:
		return f.noteResource(value)
	default:
		if value != "" {
			f.references = append(f.references, value)
		}
	}
	return nil
}

// agree refuses a request that names one task (or context, and so on) in one place
// and another in a second place. Servers differ on which place wins, so hopguard
// could check the one while the agent uses the other.
func agree(have *string, value, what string) error {
	if *have != "" && value != "" && *have != value {
		return fmt.Errorf("the %s is named twice, differently", what)
	}
	*have = cmp.Or(*have, value)
	return nil
}

const configsSegment = "/pushNotificationConfigs"

func (f *names) noteResource(name string) error {
	if name == "" {
		return nil
	}
	rest, ok := strings.CutPrefix(name, "tasks/")
	task, config, _ := strings.Cut(rest, configsSegment)
	if !ok || config != "" && config[0] != '/' {
		return errors.New("a name or parent must be tasks/TASK or tasks/TASK" + configsSegment + "/CONFIG")
	}
	return cmp.Or(f.note(roleTask, task), f.note(roleConfig, strings.TrimPrefix(config, "/")))
}

func (f *names) pushConfig() *PushConfig {
	return &PushConfig{ID: f.config, TaskID: f.task, URL: f.url, Token: f.token, Scheme: f.scheme, Credentials: f.credentials}
}

// webhook returns the configuration without its task.
func (p *PushConfig) webhook(d Dialect) *node {
	var authentication *node
	if p.Scheme != "" || p.Credentials != "" {
		scheme := text("scheme", p.Scheme)
		if d != V1 {
			scheme = member("schemes", array(scheme))
		}
		authentication = object(scheme, text("credentials", p.Credentials))
	}
	return object(text("id", p.ID), text("url", p.URL), text("token", p.Token), member("authentication", authentication))
}

// withTask returns the configuration as it is created and read back.
func (p *PushConfig) withTask(d Dialect, task string) *node {
	if d == V1 {
		return p.webhook(d).With(text("taskId", task))
	}
	where := text("taskId", task)
	if d == REST03 {
		where = text("name", "tasks/"+task+configsSegment+"/"+p.ID)
	}
	return object(where, member("pushNotificationConfig", p.webhook(d)))
}

// nested returns the configuration in the shape of the .NET SDK, which in 1.0 still
// has the webhook in an object of its own, and refuses a message without it. The
// flat members are there too, for a peer that follows the specification.
func (p *PushConfig) nested(key, task string) *node {
	n := p.withTask(V1, task)
	n.Set(jsontree.String("id", p.ID))
	n.Append(member(key, p.webhook(V1)))
	return n.As(roleKnown)
}
