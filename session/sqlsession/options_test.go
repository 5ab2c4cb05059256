package sqlsession_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session/sqlsession"
)

func TestAnOptionThatTheDatabaseRefusesChangesNothing(t *testing.T) {
	bothEnginesAndModes(t, func(t *testing.T, c *cluster) {
		r := c.start(&sqlsession.Pool{})
		owner := r.newcomer()
		refuse := func() {
			refused, _ := owner.TrySet(map[string]any{"level": "refused"})
			ft.Equal(t, refused, map[string]string{"level": "INVALID_VALUE"})
		}
		refuse()
		ft.Equal(t, ft.Must(owner.State()).ID, "")
		owner.Set("level", "20")
		owner.run("BEGIN", "INSERT INTO t VALUES (1)")
		refuse()
		owner.run("COMMIT")
		owner.want(c.level, "20")
		ft.Equal(t, c.stored(), "1")
		owner.Set("level", nil)
		owner.want(c.level, defaultLevel)

		jarless := r.jarless()
		jarless.Client = jarless.With("level", "refused")
		ft.WantCode(t, jarless.exec("DELETE FROM t"), codes.InvalidArgument, `header "level"`)

		// A header's value does not take the place of one that is refused.
		owner = r.newcomer()
		owner.Client = owner.With("level", "30")
		refuse()
		ft.Equal(t, ft.Must(owner.State()).ID, "")
	})
}

func TestOptionsAreAppliedAgainWhenSQLHasUndoneThem(t *testing.T) {
	c := newCluster(t, newPostgres(t), ft.Config{})
	ft.Must(c.admin.Exec("CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)"))
	owner := c.start(&sqlsession.Pool{}).session()
	for level, undo := range map[string][]string{
		"21": {"ROLLBACK"}, "22": {"ROLLBACK TO a"}, "23": {"SELECT 1 / 0", "ROLLBACK"}, "24": {"ROLLBACK AND CHAIN"},
		"25": {"INSERT INTO late VALUES (1), (1)", "COMMIT"}, "26": {"COMMIT", "RESET ALL"}, "27": {"COMMIT", "DISCARD ALL"},
		"28": {"RESET geqo_threshold"},
	} {
		owner.run("BEGIN; SAVEPOINT a")
		owner.Set("level", level)
		for _, text := range undo {
			_ = owner.exec(text) // Some are meant to fail.
		}
		owner.want(c.level, level)
		owner.run("ROLLBACK")
		owner.want(c.level, level)
	}

	tx := owner.begin()
	tx.run("SELECT 1")
	owner.Set("level", nil)
	ft.WantError(t, tx.exec("ROLLBACK; SELECT 1"), "send it on its own")
	ft.OK(t, tx.rollback())
	owner.want(c.level, defaultLevel)
}

func TestASETThatIsRolledBackPinsNothing(t *testing.T) {
	c := newCluster(t, newPostgres(t), ft.Config{})
	r := c.start(&sqlsession.Pool{Max: 1, MaxWait: 1})
	owner := r.session()
	owner.Set("level", "20")
	owner.run("BEGIN", "SET geqo_threshold = 30", "ROLLBACK")
	r.jarless().want(c.level, defaultLevel)
	owner.run("BEGIN", "SET geqo_threshold = 30", "COMMIT AND CHAIN", "ROLLBACK")
	ft.WantError(t, r.jarless().exec("SELECT 1"), "pinned")
	owner.want(c.level, "30")
}

func TestTheLaterOfAnOptionAndASETIsInForce(t *testing.T) {
	c := newCluster(t, newPostgres(t), ft.Config{})
	owner := c.start(&sqlsession.Pool{}).session()
	owner.Set("level", "20")
	owner.run("SET geqo_threshold = 30", "RESET work_mem")
	owner.want(c.level, "30")
	owner.Set("level", "20")
	owner.want(c.level, "20")

	owner.run("BEGIN")
	owner.Set("level", "21")
	owner.run("SET geqo_threshold = 31", "COMMIT")
	owner.want(c.level, "31")
	owner.run("RESET geqo_threshold")
	owner.want(c.level, "21")
}
