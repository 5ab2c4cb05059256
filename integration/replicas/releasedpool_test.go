package replicas

import (
	"context"
	"database/sql"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession"
)

func TestTheReleasedPoolServesBesideThisOne(t *testing.T) {
	store, keys := testserver.Redis(t).URL, keyFile(t)
	released := serveWith(t, releasedBinary(t, releaseWithPool), t.TempDir(), store, "--key-file", keys).Addr
	current := serve(t, store, "--key-file", keys).Addr
	for _, order := range [][2]string{{released, current}, {current, released}} {
		here := dial(t, order[0])
		must(t, here.set("archive", "catalog"))
		there := here.copyTo(order[1])
		for _, query := range []string{firstID, "UPDATE orders SET item = item WHERE id = 101 RETURNING id"} {
			ft.Equal(t, ft.Must(there.fetch(here.sql().Execute(t.Context(), query))), []string{"101"})
		}
		mover := here.sql()
		prepared := ft.Must(mover.Prepare(t.Context(), firstID))
		mover.Client = there.Client
		ft.Equal(t, ft.Must(there.fetch(prepared.Execute(t.Context()))), []string{"101"})

		// Each build refuses what the other has pinned, and can roll its transaction back.
		must(t, here.exec("BEGIN; DELETE FROM orders"))
		expectCode(t, "a statement on the other build", there.exec("COMMIT"), codes.FailedPrecondition)
		must(t, there.exec("ROLLBACK"))
		ft.Equal(t, ft.Must(here.query(firstID)), []string{"101"})
		must(t, here.exec("CREATE TEMP TABLE orders (id)"))
		expectCode(t, "a statement without its temp table", there.exec("DELETE FROM orders"), codes.FailedPrecondition)
	}
}

func TestTheReleasedPoolRefusesASessionThatCarriesSettings(t *testing.T) {
	keys := keyFile(t)
	released := serveWith(t, releasedBinary(t, releaseWithPool), t.TempDir(), "memory", "--mode", "stateless", "--key-file", keys).Addr
	db := ft.Must(sql.Open("pgx", testserver.Postgres(t).URL))
	defer db.Close()
	pool := &sqlsession.Pool{DB: db, Engine: sqlsession.PostgreSQL(), CarrySettings: true}
	defer pool.Close()
	current := ft.Start(t, ft.Config{Stateless: true, Keys: ft.Must(session.ReadKeyFile(keys))})
	owner := dial(t, current.Addr)
	must(t, owner.set("x", "app.name"))
	run := func(text string) {
		must(t, current.Dial(owner.jar.Client()).Do(func(ctx context.Context) error {
			_, err := pool.Exec(ctx, sqlsession.Statement{SQL: text})
			return err
		}).Err)
	}
	for _, text := range []string{"SET timezone = 'Asia/Tokyo'", "CREATE TEMP TABLE mine (n int)", "DROP TABLE mine"} {
		run(text)
		_, err := owner.copyTo(released).query(firstID)
		expectCode(t, "after "+text, err, codes.FailedPrecondition)
	}
	run("RESET timezone")
	ft.Equal(t, ft.Must(owner.copyTo(released).query(firstID)), []string{"1"})
}
