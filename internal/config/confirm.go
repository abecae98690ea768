package config

// This file checks the two ways in which users decide their holds.

func (c *checker) signIn() {
	for i := range c.cfg.Approvals.SignIn {
		client, key := &c.cfg.Approvals.SignIn[i], item("approvals.sign_in", i)
		if len(c.cfg.Issuers) == 0 {
			c.fail(key, "approvals.sign_in needs issuers, whose users sign in\nhint: with the embedded issuer, 'hopguard console --user NAME' prints a link")
		}
		if client.ClientID == "" {
			c.fail(key, "approvals.sign_in needs client_id")
		}
		c.issuer(key+".issuer", &client.Issuer)
		c.claim(key, "sign-in at "+client.Issuer, "list each issuer once")
	}
}

// frontEnd refuses `confirms` wherever a steered agent could answer in the user's name.
func (c *checker) frontEnd(key string, a *Agent) {
	if !a.Confirms {
		return
	}
	at, id := key+".confirms", a.Identity
	if a.Model {
		c.fail(at, "%s needs `model: false`: a model could be talked into confirming", at)
	}
	if id.APIKey == "" && id.Certificate == "" && id.Listener == "" {
		c.fail(at, "%s needs identity.api_key, identity.certificate or identity.listener: whoever had a user's token could otherwise pass for %s", at, a.Name)
	}
	for _, name := range c.cfg.Names() {
		if id.APIKey != "" && c.cfg.Agents[name].Credential.Value == id.APIKey {
			c.fail(at, "%s: its api_key is also agents.%s.credential.value, so %[2]s is sent it and could confirm\nhint: give %[3]s a key of its own", at, name, a.Name)
		}
	}
}
