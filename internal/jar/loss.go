package jar

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/flightmsg"
	"github.com/flightsession/flightsession/internal/wire"
)

// A sessionState is what a jar knows of the session with one server.
type sessionState int8

const (
	// sessionLive means that no loss is known. There may be no session yet.
	sessionLive sessionState = iota
	// sessionLost means that the session ended without the client closing it.
	sessionLost
	// sessionRestoreDue means that the next call must first restore the options.
	sessionRestoreDue
	// sessionRestoreFailed means that it could not.
	sessionRestoreFailed
)

// A sessionRecord is what a jar needs to hold a loss, and to restore from it.
type sessionRecord struct {
	state sessionState
	// options has each option that the server accepted, as an encoded SessionOptionValue.
	options map[string]string
	// listed has those of the options that the server has shown in answer to
	// GetSessionOptions. A server need not show every option that it accepts.
	listed map[string]bool
	// changedAfter is the number of the latest call that had started when the
	// token or the options last changed. A refusal of a call up to that number
	// is about an earlier session.
	changedAfter uint64

	lostToken    string // the name=value that the lost session had
	whyNoRestore string // in sessionRestoreFailed
}

func (r *sessionRecord) noteLoss(token string) {
	if r.state == sessionLive {
		r.state = sessionLost
	}
	r.lostToken = cmp.Or(token, r.lostToken)
}

func (r *sessionRecord) noteAlive() { r.state, r.lostToken, r.whyNoRestore = sessionLive, "", "" }

// holds reports whether calls that need h's session must not be sent. A client
// that asked for its options back gets them or an error, even without HoldOnLoss.
func (j *Jar) holds(h *host) bool {
	return h.state != sessionLive && (j.holdsOnLoss() || h.state != sessionLost)
}

// refusal is the error of a call that the jar holds back.
func (r *sessionRecord) refusal() error {
	if r.state == sessionRestoreFailed {
		return lossError("it could not be restored: " + r.whyNoRestore + "; set the options again or close the session")
	}
	return errSessionHeld
}

func lossError(detail string) error {
	return fault.Status(codes.NotFound, fault.InfoLost, "session lost: "+detail).Err()
}

var (
	errSessionHeld = lossError("this call was not sent, since it would run on default options; " +
		"call Jar.Restore, set the options again or close the session")
	errSessionReplaced = lossError("the server ran this call in a new session, on default options, so its result is withheld")
	errLostDuringSet   = lossError("it ended while its options were being set; set them again")
)

// refusedNames returns, in order, the options that a SetSessionOptionsResult refuses.
func refusedNames(result []byte) (names []string) {
	for name := range wire.Map(result).All() {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// rememberSet records the options that the server accepted from a client's
// SetSessionOptions. After a loss they are the start of a new session. The jar
// must be locked.
func (c *call) rememberSet(request, result []byte) {
	h, refused := c.host, refusedNames(result)
	if h.hasMarker {
		return // The server still holds the loss.
	}
	for name, value := range wire.Map(request).All() {
		if _, found := slices.BinarySearch(refused, name); found {
			continue
		}
		// If Restore was called meanwhile, the old options are still wanted too.
		if h.state == sessionLost || h.state == sessionRestoreFailed {
			if sameSession := c.token != "" && c.token == h.lostToken; !sameSession {
				h.options, h.listed = nil, nil
			}
			h.noteAlive()
		}
		if h.options == nil {
			h.options = map[string]string{}
		}
		delete(h.listed, name) // Having just been set, it is no sign that the session is the old one.
		if h.options[name], h.changedAfter = value, c.jar.latestCall; value == "" {
			delete(h.options, name)
		}
	}
}

// IsSessionLost reports whether err says that the server no longer has the caller's session.
func IsSessionLost(err error) bool {
	if err == nil {
		return false
	}
	s, ok := status.FromError(err)
	if !ok {
		if s = adbcStatus(err); s == nil {
			return false
		}
	}
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == fault.Domain {
			return info.GetReason() == fault.InfoLost
		}
	}
	return (s.Code() == codes.NotFound || s.Code() == codes.InvalidArgument) &&
		strings.Contains(s.Message(), flightmsg.StatefulCookie+" cookie")
}

// adbcStatus returns the gRPC status behind the first adbc.Error in err's tree,
// or nil. ADBC copies the status into fields and does not wrap it. They are read
// by name, since importing ADBC would link Arrow.
func adbcStatus(err error) *status.Status {
	switch wrapper := err.(type) { //nolint:errorlint // This walks the tree itself.
	case nil:
		return nil
	case interface{ Unwrap() error }:
		return adbcStatus(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range wrapper.Unwrap() {
			if s := adbcStatus(inner); s != nil {
				return s
			}
		}
	}
	v := reflect.Indirect(reflect.ValueOf(err))
	if v.Kind() != reflect.Struct || !strings.HasSuffix(v.Type().PkgPath(), "/adbc") {
		return nil
	}
	code, details := v.FieldByName("VendorCode"), v.FieldByName("Details")
	if !code.CanInt() || details.Kind() != reflect.Slice {
		return nil
	}
	s := status.New(codes.Code(code.Int()), stringField(v, "Msg")).Proto()
	for _, element := range details.Seq2() {
		if detail, ok := element.Interface().(adbcDetail); ok && detail.Key() == "grpc-status-details-bin" {
			var packed anypb.Any
			if encoded, err := detail.Serialize(); err == nil && proto.Unmarshal(encoded, &packed) == nil {
				s.Details = append(s.Details, &packed)
			}
		}
	}
	return status.FromProto(s)
}

// adbcDetail is adbc.ErrorDetail.
type adbcDetail interface {
	Key() string
	Serialize() ([]byte, error)
}
