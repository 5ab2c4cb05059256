package engine

// BroughtSession reports whether the call had its session when it began, or has a key.
// If it started one instead, nothing shows that its client will keep the cookie.
func (c *Call) BroughtSession() bool { return c.first.ID != "" || c.isHandshake() || c.HasKey() }

// HasSealedTicket reports whether the call's session is a ticket's snapshot.
func (c *Call) HasSealedTicket() bool {
	_, ok := c.source.(*ticketSource)
	return ok
}
