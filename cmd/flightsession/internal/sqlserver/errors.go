package sqlserver

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

func badRequest(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// sqlError gives an error from SQLite its gRPC status.
func sqlError(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		switch e.Code() & 0xff {
		case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_INTERRUPT:
			return status.Error(codes.Aborted, err.Error())
		case sqlite3.SQLITE_READONLY:
			return status.Error(codes.PermissionDenied, "the session's read_only option forbids this statement")
		}
	}
	// C++ clients fail on long metadata, and SQLite may quote the query.
	return badRequest("%.1000s", err.Error())
}
