package flightmsg_test

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/flightsession/flightsession/internal/flightmsg"
)

// This test's program links no Arrow, as a gateway's may not.
func TestActionsWorkWithoutArrow(t *testing.T) {
	action, err := flightmsg.New("Action")
	if err != nil {
		t.Fatal(err)
	}
	flightmsg.Set(action, "type", "T")
	flightmsg.Set(action, "body", []byte("B"))
	var frame emptypb.Empty
	if err := flightmsg.Copy(&frame, action); err != nil {
		t.Fatal(err)
	}
	const want = "\x0a\x01T\x12\x01B"
	if got, _ := (proto.MarshalOptions{Deterministic: true}).Marshal(action); string(got) != want {
		t.Errorf("the action is %q, want %q", got, want)
	}
	if got := flightmsg.TypeOf(action) + flightmsg.TypeOf(&frame) + string(flightmsg.BodyOf(action)); got != "TTB" {
		t.Errorf("got %q", got)
	}
}
