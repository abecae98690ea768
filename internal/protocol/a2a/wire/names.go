package wire

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// A PushConfig says where an agent sends notifications about a task.
type PushConfig struct{ ID, TaskID, URL, Token, Scheme, Credentials string }

// names are the things that a request or a push configuration names, gathered
// from every place that can name them.
type names struct {
	tenant, task, context, config   string
	url, token, scheme, credentials string
	references                      []string
}

// lift gathers the names in n and removes them from it. A push configuration
// goes whole: what hopguard does not know of a webhook may be its secret.
func (f *names) lift(n *node) (err error) {
	n.Remove(func(c *node) bool {
		if err != nil || c.Tag == roleUnknown {
			return false
		}
		if c.Tag >= roleTask {
			err = f.note(c.Tag, strings.Clone(c.Text()))
			return true
		}
		if c.Tag == rolePart {
			return false
		}
		emptied := c.Is('[') && c.First() != nil && c.First().Tag >= roleTask
		err = f.lift(c)
		return emptied || c.Tag == rolePush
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

// agree refuses a request that names one thing here and another there: servers
// differ on which place wins, so one would be checked and the other used.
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
