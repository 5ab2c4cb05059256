package session

import "github.com/flightsession/flightsession/internal/fault"

// The classes of this package's errors, for [errors.Is].
var (
	// ErrLost means that the session is unknown, expired, closed, killed or
	// someone else's. Its status is NOT_FOUND.
	ErrLost = fault.ErrLost
	// ErrLimit means that a size limit or a cap refused the change, and the
	// session is as it was. Its status is RESOURCE_EXHAUSTED.
	ErrLimit = fault.ErrLimit
	// ErrUnavailable means that the store failed or the server is stopping.
	// A write that failed so may have been applied. Its status is UNAVAILABLE.
	ErrUnavailable = fault.ErrUnavailable
	// ErrPinLost means that the session has pinned a value of a [Resource], and
	// this process does not have it. Its status is FAILED_PRECONDITION.
	ErrPinLost = fault.ErrPinLost
)
