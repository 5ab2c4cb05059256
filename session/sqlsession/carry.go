package sqlsession

import (
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/conns"
	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
)

// This file keeps in the session what travels from one of its connections to the next:
// the settings that SQL has made, and which process ran its last write.

// settingsData names the session's datum that lists each setting's name and value.
func (p *Pool) settingsData() string { return p.storedName("SQL settings") }

// writerData names the session's datum that says which process ran its last write.
func (p *Pool) writerData() string { return p.storedName("SQL writer") }

// carriedSettings are a session's settings, as of one of its changes.
type carriedSettings struct {
	settings map[string]string
	changes  uint64
}

// sessionSettings returns those that the owner's statement must run with.
func (l *loan) sessionSettings() map[string]string {
	call, r := l.who.call, l.r
	// A call that waited behind a SET, or whose stateless client missed a token, has an old copy of the session.
	if !call.HasSealedTicket() && call.Changes() < r.carried.changes {
		return r.carried.settings
	}
	settings := decodeSettings(l.who.Data(l.settingsData()))
	if !call.HasSealedTicket() {
		r.carried.settings = settings
	}
	return settings
}

func decodeSettings(v session.Value) map[string]string {
	list := v.Strings()
	if len(list) == 0 {
		return nil
	}
	settings := make(map[string]string, len(list)/2)
	for i := 1; i < len(list); i += 2 {
		settings[list[i-1]] = list[i]
	}
	return settings
}

func encodeSettings(settings map[string]string) session.Value {
	if len(settings) == 0 {
		return session.Value{}
	}
	var list []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		list = append(list, name, settings[name])
	}
	return session.NewValue(list)
}

// canCarry reports whether another connection can be given those settings.
func (p *Pool) canCarry(settings map[string]string) bool {
	for name, value := range settings {
		if dialect.IsIdentity(name) || name == "client_encoding" || !utf8.ValidString(value) {
			return false
		}
	}
	return len(settings) == 0 || p.CarrySettings && !p.conns.Dedicated && p.Engine.ApplySettings != nil
}

// storeChanges puts in the session the options and the settings that SQL has changed.
// If it cannot, the connection goes on holding them.
func (l *loan) storeChanges() {
	c := l.r.conn
	options, settings, carried, changed := c.Changes()
	if !changed || l.role != owner || l.who.call.HasSealedTicket() {
		return
	}
	if !l.canCarry(settings) {
		if settings = carried; len(options) == 0 {
			return
		}
	}
	ctx, cancel := conns.ForChore(l.ctx)
	defer cancel()
	call := l.who.call
	call.Context = ctx
	// The fence makes a replica that knows nothing of settings refuse the session.
	if len(settings) > 0 && call.Fence(l.connectionPin.Name, true) != nil {
		return
	}
	if session.Update(ctx, func(s *session.State) error {
		s.SetOptions(options)
		s.SetData(l.settingsData(), encodeSettings(settings))
		return nil
	}) != nil {
		return
	}
	c.Stored(settings)
	l.r.options = maps.Clone(l.r.options)
	maps.Copy(l.r.options, options)
	if l.r.carried = (carriedSettings{settings, call.Changes()}); len(settings) == 0 {
		_ = call.Fence(l.connectionPin.Name, false) // A fence that stays costs only a refusal.
	}
}

// noteWriter learns from the session whether its last write ran somewhere that this process cannot reach.
func (l *loan) noteWriter() {
	if writer := l.who.Data(l.writerData()).Text(); writer != "" && (writer != l.process || !l.r.user.HasWritten()) {
		l.r.user.WroteElsewhere()
	}
}

// noteWrite tells the session that this process runs its next write, if the statement is one.
func (l *loan) noteWrite() error {
	who := l.who
	recalls := l.dialect == dialect.PostgreSQL || l.dialect == dialect.SQLite
	if l.want.User == nil || !recalls || l.conns.Dedicated || l.reading.Effect != dialect.Writes || l.reading.MakesState {
		return nil
	}
	if l.purpose == toPlan && l.reading.Recalls == dialect.NoRecall { // Another node may run the ticket.
		l.want.User.WroteElsewhere()
	}
	// A new stateless token could overtake that of a concurrent change of options, and undo it.
	if !who.inSession || who.call.IsStateless() || who.call.HasSealedTicket() || who.Data(l.writerData()).Text() == l.process {
		return nil
	}
	return session.Update(l.ctx, func(s *session.State) error {
		s.SetData(l.writerData(), session.NewValue(l.process))
		return nil
	})
}
