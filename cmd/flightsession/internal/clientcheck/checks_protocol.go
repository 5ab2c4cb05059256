package clientcheck

import "fmt"

// protocol runs each command once against a server that sends no cookie, and
// notes those that the driver lacks.
func protocol(t *trial) error {
	for _, c := range []command{set, get, query, update, closeSession} {
		o, err := t.attempt(c)
		if err != nil {
			return err
		}
		switch {
		case !o.ok && len(o.calls) == 0:
			t.lacks[c] = fmt.Sprintf("the driver lacks the %s command: %s", c, quote(o.text))
			continue
		case o.ok && !o.called() && c == closeSession:
			// JDBC closes a session only if it set a catalog when it connected.
			t.lacks[c] = "the close command does not call CloseSession"
			continue
		}
		if _, err := o.cookies(); err != nil {
			return err
		}
		if want := t.rightAnswer(c); want != "" && o.text != want {
			return fmt.Errorf("the driver answered %s with %s, want %q", c, quote(o.text), want)
		}
	}
	return nil
}

// rightAnswer returns the text that must follow "ok", or nothing if the command has no answer.
func (t *trial) rightAnswer(c command) string {
	switch {
	case c == get && t.lacks[set] != "":
		return "unset"
	case c == get:
		return optionValue
	case c == query:
		return joinIDs(rowIDs)
	case c == update:
		return fmt.Sprint(changedRows)
	}
	return ""
}
