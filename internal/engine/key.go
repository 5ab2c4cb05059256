package engine

// HasKey reports whether the server has named the call's session with a key, whether
// or not that session has started.
func (c *Call) HasKey() bool { return c.request.Key != "" }
