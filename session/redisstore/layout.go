package redisstore

import (
	"bytes"
	"errors"
	"hash/crc32"
	"strconv"
	"time"

	"github.com/flightsession/flightsession/session"
)

// This file and the scripts define format 1, which docs/stores.md
// describes. Every later release must read and write it.

// tags are the shards' hash tags. A script reaches one slot only, so a record
// shares its slot with the indexes that mention it. Tag i hashes to slot
// 512*i+256, which spreads the shards evenly over a cluster.
var tags = [...]string{
	"2464", "69235", "56283", "21365", "27938", "19264", "10563", "17019",
	"69306", "2557", "12295", "9058", "19357", "49541", "1878", "9495",
	"26479", "4892", "2602", "5378", "3925", "40113", "39288", "16995",
	"17781", "15589", "44875", "2731", "40020", "3816", "5686", "49727",
}

type layout struct {
	shards [len(tags)]shard
	queue  string
}

// A shard is what the names of its keys start with.
type shard string

func newLayout(prefix string) layout {
	l := layout{queue: prefix + ":1:queue"}
	for i, tag := range tags {
		l.shards[i] = shard(prefix + ":1:{" + tag + "}:")
	}
	return l
}

func (l *layout) shardOf(key string) shard {
	return l.shards[crc32.ChecksumIEEE([]byte(key))%uint32(len(tags))]
}

func (s shard) record(key string) string { return string(s) + "r:" + key }
func (s shard) receipt(id string) string { return string(s) + "w:" + id }

// indexesAnd returns the KEYS of a script that starts with index.lua.
func (s shard) indexesAnd(more ...string) []string {
	return append([]string{string(s) + "expiry", string(s) + "owners", string(s) + "keys"}, more...)
}

// expiryMillis is 0 for never, so earlier times become 1: just as expired.
func expiryMillis(t time.Time) string {
	if t.IsZero() {
		return "0"
	}
	return strconv.FormatInt(max(t.UnixMilli(), 1), 10)
}

// encodeRecord returns "REV:EXPIRY:OWNER:DATA".
func encodeRecord(r session.Record) string {
	return strconv.FormatUint(r.Rev, 10) + ":" + expiryMillis(r.Expires) + ":" + r.Owner + ":" + string(r.Data)
}

var errForeignValue = errors.New("the key holds something that is not a record")

func decodeRecord(value []byte) (session.Record, error) {
	fields := bytes.SplitN(value, []byte(":"), 4)
	if len(fields) < 4 {
		return session.Record{}, errForeignValue
	}
	rev, revErr := strconv.ParseUint(string(fields[0]), 10, 53)
	millis, millisErr := strconv.ParseUint(string(fields[1]), 10, 63)
	if revErr != nil || millisErr != nil || rev == 0 {
		return session.Record{}, errForeignValue
	}
	r := session.Record{Data: fields[3], Rev: rev, Owner: string(fields[2])}
	if millis != 0 {
		r.Expires = time.UnixMilli(int64(millis))
	}
	return r, nil
}
