package sqlserver

import (
	"context"

	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
)

func (s *service) BeginTransaction(ctx context.Context, _ flightsql.ActionBeginTransactionRequest) (id []byte, err error) {
	id, err = s.pool.Begin(ctx)
	return id, s.sqlError(err)
}

func (s *service) EndTransaction(ctx context.Context, req flightsql.ActionEndTransactionRequest) error {
	commit, rollBack := req.GetAction() == flightsql.EndTransactionCommit, req.GetAction() == flightsql.EndTransactionRollback
	if !commit && !rollBack || len(req.GetTransactionId()) == 0 {
		return badRequest("EndTransaction needs a transaction id, and either commit or rollback")
	}
	return s.sqlError(s.pool.End(ctx, req.GetTransactionId(), commit))
}
