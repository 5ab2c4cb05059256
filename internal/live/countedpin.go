package live

import "github.com/flightsession/flightsession/internal/record"

// PinCountedOn returns the pin of the named resource that c has made, or else the
// one that c began under. The pin may have been given up since.
func (vs *Values) PinCountedOn(c *Call, name string) record.Pin {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	for _, u := range c.uses {
		if u.slot.Name == name && u.ownPin != nil {
			return *u.ownPin
		}
	}
	if s := c.atStart.Load(); s != nil && s.ID == c.Session().ID {
		return s.Pin(name)
	}
	return record.Pin{}
}
