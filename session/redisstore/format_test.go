package redisstore_test

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
)

// The files in testdata are what deployed servers hold. Never edit them.

var format1 = map[string]session.Record{
	"0123456789abcdef0123456789abcdef": {Data: []byte("a:b"), Rev: 7, Expires: time.UnixMilli(7258118400123), Owner: "a1"},
	"forever":                          {Data: []byte{}, Rev: 1, Owner: "b2"},
	"r.marker":                         {Data: []byte("m"), Rev: 2, Expires: time.UnixMilli(7258118400123)},
}

func golden(t *testing.T, name string) (lines []string) {
	text, err := os.ReadFile("testdata/" + name)
	must(t, err)
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
}

func TestFormat1IsRead(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	for _, line := range slices.Backward(golden(t, "format1.txt")) {
		command(t, server, 0, strings.Fields(line)...)
	}
	store := open(t, server.URL)
	for key, want := range format1 {
		if got, err := store.Load(t.Context(), key); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Load of %s returned %+v, %v; want %+v", key, got, err, want)
		}
	}
	for owner, want := range map[string]int{"": 2, "b2": 1} {
		if keys, _, err := store.List(t.Context(), owner, "", 10); len(keys) != want {
			t.Errorf("List of %q returned %q, %v", owner, keys, err)
		}
	}
	for key, r := range format1 {
		must(t, store.Save(t.Context(), key, session.Record{Rev: 9}, r.Rev))
	}
	if n, err := store.Count(t.Context()); n != 0 || err != nil {
		t.Errorf("Count after every record became a marker returned %d, %v", n, err)
	}
}

// dumpLua returns the commands that would restore all but the receipts.
const dumpLua = `
local lines = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
  local expires = redis.call('PEXPIRETIME', key)
  if redis.call('TYPE', key).ok == 'zset' then
    lines[#lines + 1] = table.concat({'ZADD', key, redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2], unpack(redis.call('ZRANGE', key, 0, -1))}, ' ')
    if expires > 0 then lines[#lines + 1] = string.format('PEXPIREAT %s %.0f', key, expires) end
  elseif not string.find(key, '}:w:') then
    lines[#lines + 1] = 'SET ' .. key .. ' ' .. redis.call('GET', key) .. (expires > 0 and string.format(' PXAT %.0f', expires) or '')
  end
end
return lines`

func TestFormat1IsWritten(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	store := open(t, server.URL)
	for key, r := range format1 {
		must(t, store.SaveWithin(t.Context(), key, r, 0, 10, 10))
	}
	var got []string
	for _, line := range command(t, server, 0, "EVAL", dumpLua, "0").([]any) {
		got = append(got, fmt.Sprint(line))
	}
	slices.Sort(got)
	if !slices.Equal(got, golden(t, "format1.txt")) {
		t.Errorf("the server holds:\n%s", strings.Join(got, "\n"))
	}

	for _, name := range golden(t, "format1-shards.txt") {
		_, key, _ := strings.Cut(name, ":r:")
		must(t, store.Save(t.Context(), key, session.Record{Rev: 1}, 0))
		if command(t, server, 0, "EXISTS", name) != int64(1) {
			t.Errorf("%s is not stored as %s", key, name)
		}
	}
}

func TestForeignValueIsAFailure(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	store := open(t, server.URL)
	name := golden(t, "format1-shards.txt")[0]
	_, key, _ := strings.Cut(name, ":r:")
	for _, value := range []string{"", "text", "1:2", "x:0::", "1:-5::", "0:0::"} {
		command(t, server, 0, "SET", name, value)
		if _, err := store.Load(t.Context(), key); err == nil || !strings.Contains(err.Error(), "not a record") {
			t.Errorf("Load of %q returned %v", value, err)
		}
	}
	command(t, server, 0, "SET", name, "text")
	if err := store.Save(t.Context(), key, session.Record{Rev: 1}, 0); err == nil || !strings.Contains(err.Error(), "not a record") {
		t.Errorf("Save returned %v", err)
	}
	must(t, store.Delete(t.Context(), key))
}
