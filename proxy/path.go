package proxy

// path is the whole path of a call, in every binding and dialect. A step that
// returns an error ends the call, and serve records and sends the refusal.
// Nothing reaches the agent before forward.
func (c *Call) path() error {
	if err := c.authenticate(); err != nil { // who is calling?
		return err
	}
	if err := c.decode(); err != nil { // what do they ask for?
		return err
	}
	if err := c.check(); err != nil {
		return err
	}
	if c.held() {
		approved, err := c.hold() // answers the caller, unless a person has agreed
		if !approved {
			return err
		}
		if err := c.check(); err != nil { // again, now for the message that was approved
			return err
		}
		if won, err := c.usePermit(); !won {
			return err
		}
	}
	if err := c.record(); err != nil { // on disk before the agent sees it
		return err
	}
	if err := c.credential(); err != nil { // what the agent gets in place of the caller's
		return err
	}
	reply, err := c.forward()
	if err != nil {
		return err
	}
	defer reply.Close()
	return c.reply(reply) // each event: check, label and clean, record, send
}

// check decides whether the call may go on. It can be run again.
func (c *Call) check() error {
	if err := c.link(); err != nil { // under whose authority?
		return err
	}
	if err := c.own(); err != nil { // are the tasks and the context theirs?
		return err
	}
	c.narrow()        // what may the agent hold?
	return c.decide() // do the card and Rego allow it?
}
