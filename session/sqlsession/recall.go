package sqlsession

import (
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// A write leaves its generated key and its counts in its connection, for
// functions such as currval and last_insert_rowid. Pinning after every write
// would soon take the whole pool. So the pool remembers where each session last
// wrote, and refuses those functions on any other connection.

// writerData names the session's datum that says which process ran its last write.
func (p *Pool) writerData() string { return p.resourceName("SQL writer") }

// noteWrite remembers where user's last write runs, if the statement is one.
func (c *Conn) noteWrite(user *seat) error {
	v := c.visit
	switch {
	case user == nil || v.Engine.dialect == nil || !c.effect.Has(sqltext.Writes):
		return nil
	case c.purpose == toRun:
		user.lastWrite.Store(c.backend)
	case !c.effect.Has(sqltext.Recalls): // Another node may run the ticket.
		user.lastWrite.Store(nil)
	}
	// A new stateless token could overtake that of a concurrent change of options, and undo it.
	if who := v.who; !who.inSession || who.call.IsStateless() || who.call.HasSealedTicket() || who.Data(v.writerData()) == v.process {
		return nil
	}
	return session.Update(v.ctx, func(s *session.State) error {
		s.SetData(v.writerData(), v.process)
		return nil
	})
}

// checkRecall refuses to ask b about an earlier write, unless it ran user's last.
func (v *visit) checkRecall(user *seat, b *backend) error {
	if user == nil {
		return v.cannotKeep("asks about an earlier write, and was not run")
	}
	writer := v.who.Data(v.writerData())
	if user.lastWrite.Load() != b || !b.history.Has(sqltext.Writes) || writer != v.process && writer != (session.Value{}) && !b.inTransaction {
		return refusal("the statement asks about an earlier write, and the session has no connection that remembers its last; " +
			"put both in a transaction, or use RETURNING")
	}
	return nil
}
