package engine

// BroughtSession reports whether the call had its session when it began. If it
// started one instead, nothing shows that its client will keep the cookie.
func (c *Call) BroughtSession() bool { return c.first.ID != "" || c.request.Handshake }

// HasSealedTicket reports whether the call's session is a ticket's snapshot.
func (c *Call) HasSealedTicket() bool { return c.request.snapshot != "" }

// IsStateless reports whether a change to the call's session takes a new token.
func (c *Call) IsStateless() bool {
	traits, _ := c.m.Traits()
	return traits.Stateless
}
