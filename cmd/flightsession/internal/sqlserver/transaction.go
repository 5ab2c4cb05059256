package sqlserver

import (
	"context"
	"crypto/rand"

	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
)

// BeginTransaction starts the session's one transaction. Its id means nothing
// in any other session.
func (s *service) BeginTransaction(ctx context.Context, _ flightsql.ActionBeginTransactionRequest) (id []byte, err error) {
	err = s.withConnection(ctx, true, func(c *connection) error {
		db, err := c.in(nil)
		if err != nil {
			return err
		}
		if _, err := db.Run(context.WithoutCancel(ctx), "BEGIN", sqlite.Request{}); err != nil {
			return err
		}
		c.transaction = rand.Text()
		id = []byte(c.transaction)
		return nil
	})
	return id, err
}

func (s *service) EndTransaction(ctx context.Context, req flightsql.ActionEndTransactionRequest) error {
	command := map[flightsql.EndTransactionRequestType]string{
		flightsql.EndTransactionCommit: "COMMIT", flightsql.EndTransactionRollback: "ROLLBACK",
	}[req.GetAction()]
	if command == "" || len(req.GetTransactionId()) == 0 {
		return badRequest("EndTransaction needs a transaction id, and either commit or rollback")
	}
	_, err := s.update(ctx, statement{SQL: command, Transaction: req.GetTransactionId()})
	return err
}
