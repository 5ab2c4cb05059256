package wire_test

import (
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/internal/wire"
)

// randomText favours the lengths at which a size takes another byte.
func randomText(r *rand.Rand) string {
	size := []int{0, 0, 110, 120, 16370}[r.IntN(5)] + r.IntN(20)
	return strings.Repeat([]string{"x", "\x00", "\n", "é"}[r.IntN(4)], size)
}

func randomValue(r *rand.Rand) any {
	list := make([]string, r.IntN(4))
	for i := range list {
		list[i] = randomText(r)
	}
	values := []any{
		randomText(r), true, false, int64(0), int64(r.Uint64()), int64(math.MinInt64), list,
		0.0, math.Copysign(0, -1), math.Inf(1), math.NaN(), math.Float64frombits(r.Uint64()),
	}
	return values[r.IntN(len(values))]
}

func TestOptionsAgreeWithArrowsTypesBothWays(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		plain, encoded := map[string]any{}, map[string]string{}
		var ours wire.Map
		for range r.IntN(8) {
			name, v := randomText(r), randomValue(r)
			plain[name] = v
			encoded[name], _ = wire.EncodeValue(v)
			ours = ours.With(name, encoded[name])
		}
		want := &flight.GetSessionOptionsResult{SessionOptions: ft.Must(flight.NewSessionOptionValues(plain))}
		got := new(flight.GetSessionOptionsResult)
		if err := proto.Unmarshal([]byte(ours), got); err != nil || !proto.Equal(got, want) {
			t.Fatalf("Arrow read %v, %v; want %v", got, err, want)
		}

		theirs := wire.Map(ft.Must(proto.Marshal(&flight.SetSessionOptionsRequest{SessionOptions: want.SessionOptions})))
		ft.Equal(t, ft.Must(theirs.Count()), len(plain))
		for name, value := range theirs.All() {
			v, known := ft.Must2(wire.DecodeValue(value))
			again, _ := wire.EncodeValue(v) // Encodings compare where NaNs do not.
			ft.Equal(t, known, true)
			ft.Equal(t, again, encoded[name])
		}
	}
}

func TestChangesAndMergeUndoEachOther(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	random := func() (m wire.Map) {
		for range r.IntN(8) {
			value, _ := wire.EncodeValue(int64(r.IntN(2)))
			m = m.With(string(rune('a'+r.IntN(6))), value)
		}
		return m
	}
	for range 2000 {
		from, to := random(), random()
		var changes []byte
		for name, value := range from.Changes(to) {
			ft.Equal(t, from.Get(name) != value, true)
			changes = wire.AppendEntry(changes, name, value)
		}
		ft.Equal(t, maps.Collect(from.Merge(wire.Map(changes)).All()), maps.Collect(to.All()))
		ft.Equal(t, from.Merge(wire.Map(changes)), to)
	}
}

// FuzzField holds Next to protobuf's own reader.
func FuzzField(f *testing.F) {
	for _, seed := range []string{"\x08\x01", "\x08\x80\x01", "\x0a\x01ab", "\x0a\x80\x00", "\x19abcdefgh", "\x0b\x0c", "\x0dabcd", "\x80\x01\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		tag, text, num, rest := wire.Next(input)
		number, kind, size := protowire.ConsumeField([]byte(input))
		if size < 0 || number > protowire.MaxValidNumber {
			ft.Equal(t, tag, 0)
			return
		}
		ft.Equal(t, uint64(tag), protowire.EncodeTag(number, kind))
		ft.Equal(t, rest, input[size:])
		_, _, head := protowire.ConsumeTag([]byte(input))
		var wantText []byte
		var wantNum uint64
		switch body := []byte(input[head:]); kind {
		case protowire.BytesType:
			wantText, _ = protowire.ConsumeBytes(body)
		case protowire.VarintType:
			wantNum, _ = protowire.ConsumeVarint(body)
		case protowire.Fixed64Type:
			wantNum, _ = protowire.ConsumeFixed64(body)
		}
		ft.Equal(t, text, string(wantText))
		ft.Equal(t, num, wantNum)
	})
}
