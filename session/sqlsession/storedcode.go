package sqlsession

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

//go:embed storedcode.sql
var storedCodeQuery string

const (
	// codeLifetime is how long the pool trusts what it has read of the catalog,
	// and so how soon it learns of code that was changed behind its back. A
	// name that thousands of schemas have is slow to read, and is trusted for longer.
	codeLifetime, longestCodeLifetime = 2 * time.Second, 10 * time.Second
	maxCodeWords                      = 20_000
)

// storedCode finds what the functions, views and triggers in a PostgreSQL
// database may do, so that most statements need no question to the engine. It
// goes by bare names: a name stands for the objects of every schema that has it.
type storedCode struct {
	reading chan struct{} // full while a call reads the catalog

	mu      sync.RWMutex
	words   map[string]*codeBehind
	changes int // times that the schema is known to have changed
}

// codeBehind is the effect of the code that one word leads to.
type codeBehind struct {
	call, mention, write sqltext.Effect
	expires              time.Time
}

// A lookUp reads the catalog for words. It returns an entry for each.
type lookUp func(words []string) (map[string]*codeBehind, error)

// follow returns e with the effect of all the code that its names lead to.
func follow(e sqltext.Effect, find lookUp) (sqltext.Effect, error) {
	seen := map[sqltext.Name]bool{} // true once it has been followed as part of a write
	for pending := e.Names; len(pending) > 0; {
		writes := e.Has(sqltext.Writes)
		var names []sqltext.Name
		var words []string
		for _, name := range pending {
			if asWrite, followed := seen[name]; !followed || writes && !asWrite {
				seen[name] = writes
				names, words = append(names, name), append(words, name.Text)
			}
		}
		found, err := find(words)
		if err != nil {
			return e, err
		}
		e.Names = nil
		for _, name := range names {
			code := found[name.Text]
			e.Add(code.mention)
			if name.Called {
				e.Add(code.call)
			}
			if writes {
				e.Add(code.write)
			}
		}
		if pending = e.Names; !writes && e.Has(sqltext.Writes) {
			pending = slices.AppendSeq(pending, maps.Keys(seen))
		}
	}
	return e, nil
}

// recall adds to found the words that are known, and returns the others.
func (c *storedCode) recall(words []string, found map[string]*codeBehind) (missing []string, changes int) {
	now := time.Now()
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, word := range words {
		if code := c.words[word]; code != nil && now.Before(code.expires) {
			found[word] = code
		} else {
			missing = append(missing, word)
		}
	}
	return missing, c.changes
}

var errNotRead = errors.New("the catalog has not been read for every word")

// known is a lookUp that fails rather than read the catalog.
func (c *storedCode) known(words []string) (map[string]*codeBehind, error) {
	found := make(map[string]*codeBehind, len(words))
	if missing, _ := c.recall(words, found); missing != nil {
		return nil, errNotRead
	}
	return found, nil
}

// cached returns a lookUp that passes on to read only the words that are not known.
func (c *storedCode) cached(read lookUp) lookUp {
	return func(words []string) (map[string]*codeBehind, error) {
		found := make(map[string]*codeBehind, len(words))
		missing, _ := c.recall(words, found)
		if missing == nil {
			return found, nil
		}
		// Many calls miss the same word as it expires, and one can read it for all.
		select {
		case c.reading <- struct{}{}:
			defer func() { <-c.reading }()
		case <-time.After(codeLifetime):
		}
		missing, changes := c.recall(missing, found)
		fresh, err := read(missing)
		if err != nil {
			return nil, err
		}
		maps.Copy(found, fresh)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.words == nil || len(c.words)+len(fresh) > maxCodeWords {
			c.words = map[string]*codeBehind{}
		}
		if c.changes == changes && len(fresh) <= maxCodeWords {
			for word, code := range fresh {
				c.words[strings.Clone(word)] = code // The word is part of a statement, which may be long.
			}
		}
		return found, nil
	}
}

// forget drops all that is known, after a change to the schema.
func (c *storedCode) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.words, c.changes = nil, c.changes+1
}

// readCatalog returns a lookUp that asks conn.
func readCatalog(ctx context.Context, conn *sql.Conn) lookUp {
	return func(words []string) (map[string]*codeBehind, error) {
		if len(words) == 0 {
			return nil, nil
		}
		ctx, cancel := forChore(ctx)
		defer cancel()
		start := time.Now()
		rows, err := conn.QueryContext(ctx, storedCodeQuery, postgresList(words))
		if err != nil {
			return nil, err
		}
		defer rows.Close()
		found := map[string]*codeBehind{}
		expires := time.Now().Add(min(max(codeLifetime, 20*time.Since(start)), longestCodeLifetime))
		for _, word := range words {
			found[word] = &codeBehind{expires: expires}
		}
		for rows.Next() {
			var word, occasion, text string
			if err := rows.Scan(&word, &occasion, &text); err != nil {
				return nil, err
			}
			switch code, effect := found[word], sqltext.PostgreSQLCode(text); {
			case code == nil:
			case occasion == "call":
				code.call.Add(effect)
			case occasion == "mention":
				code.mention.Add(effect)
			default:
				code.write.Add(effect)
			}
		}
		return found, rows.Err()
	}
}
