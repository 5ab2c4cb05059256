import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayDeque;
import java.util.Objects;

/** Uses JDBC's statements as careless programs do. Its arguments are those of adbc_cursor_checks.py. */
public final class JdbcCursorChecks {
  private static final String LONG = "WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < 400000) "
      + "SELECT i, '" + "x".repeat(100) + "' AS padding FROM r";
  private static final ArrayDeque<Connection> unclosed = new ArrayDeque<>();
  private static String url, parameter, insert;
  private static boolean postgres, failed;
  private static Connection other;

  interface Step {
    void run() throws Exception;
  }

  interface Check {
    void run(Connection c) throws Exception;
  }

  public static void main(String[] args) throws Exception {
    url = "jdbc:arrow-flight-sql://" + args[0] + "?useEncryption=false";
    postgres = args[1].equals("postgres");
    parameter = postgres ? "$1" : "?";
    insert = "INSERT INTO t (n) VALUES (" + parameter + ")";
    other = DriverManager.getConnection(url);
    if (args[2].equals("impatient")) {
      check(JdbcCursorChecks::anUnreadResultDoesNotKeepLocks);
    } else if (args[2].equals("full")) {
      check(JdbcCursorChecks::aWriteThatGotNoConnectionRunsOnce);
    } else {
      check(JdbcCursorChecks::aWriteRunsWithNoFetch);
      check(JdbcCursorChecks::aStatementOutlivesItsTransaction);
      check(JdbcCursorChecks::anErrorIsTheDatabasesOwn);
      check(JdbcCursorChecks::aHalfReadResultLeavesItsTransactionWhole);
      check(JdbcCursorChecks::aSecondStatementWritesWhileTheFirstReads);
      check(JdbcCursorChecks::aResultThatIsCutShortIsAnError);
      check(JdbcCursorChecks::textArrivesWhole);
    }
    System.exit(failed ? 1 : 0); // The driver's threads would keep the process alive.
  }

  private static void check(Check check) {
    try {
      run(other, "DROP TABLE IF EXISTS t", "CREATE TABLE t (n INT)");
      unclosed.add(DriverManager.getConnection(url));
      check.run(unclosed.peekLast());
    } catch (Throwable e) {
      e.printStackTrace();
      failed = true;
    }
  }

  private static void aWriteRunsWithNoFetch(Connection c) throws SQLException {
    String write = "INSERT INTO t (n) VALUES (1) RETURNING n";
    if (postgres) {
      run(c, "CREATE OR REPLACE FUNCTION put() RETURNS int AS '" + write + "' LANGUAGE sql");
    }
    var statement = c.createStatement();
    for (int n = 0; n < 20; n++) {
      statement.execute("BEGIN");
      statement.execute(write);
      statement.execute(postgres ? "SELECT put()" : write);
      statement.execute("COMMIT");
    }
    stored(40);
    if (postgres) {
      statement.execute("SELECT set_config('app.n', '7', false)");
      same("7", value(c, "SELECT current_setting('app.n')"));
    }
  }

  private static void aStatementOutlivesItsTransaction(Connection c) throws SQLException {
    run(c, "BEGIN");
    var batch = c.prepareStatement(insert);
    for (String end : new String[] {"COMMIT", "ROLLBACK", "COMMIT"}) {
      for (int n = 0; n < 2; n++) {
        batch.setInt(1, n);
        batch.addBatch();
      }
      batch.executeBatch();
      run(c, end, "BEGIN");
    }
    run(c, "ROLLBACK");
    stored(4);
    batch.setInt(1, 9);
    same(1, batch.executeUpdate());
    stored(5);
  }

  private static void anErrorIsTheDatabasesOwn(Connection c) throws SQLException {
    var statement = c.createStatement();
    if (postgres) {
      fails("permission denied for table pg_authid (SQLSTATE 42501)", () -> count(statement.executeQuery("SELECT * FROM pg_authid")));
      fails("division by zero (SQLSTATE 22012)", () -> count(statement.executeQuery("SELECT 1/0")));
    } else {
      fails("integer overflow", () -> count(statement.executeQuery("SELECT abs(-9223372036854775807 - 1)")));
    }
    fails("syntax error", () -> statement.execute("SELEC 1"));
    same(1, count(statement.executeQuery("SELECT 1")));
    statement.close();
  }

  private static void aHalfReadResultLeavesItsTransactionWhole(Connection c) throws SQLException {
    run(c, "BEGIN", "INSERT INTO t (n) VALUES (1)");
    same("1", value(c, LONG));
    run(c, "COMMIT");
    stored(1);
  }

  private static void aSecondStatementWritesWhileTheFirstReads(Connection c) throws SQLException {
    run(c, "BEGIN");
    var rows = c.createStatement().executeQuery(LONG);
    for (int n = 0; n < 100; n++) {
      rows.next();
    }
    run(c, "INSERT INTO t (n) VALUES (1)");
    same(399900, count(rows));
    run(c, "COMMIT");
    stored(1);
  }

  private static void aResultThatIsCutShortIsAnError(Connection c) throws SQLException {
    run(c, "BEGIN");
    var rollback = c.prepareStatement("ROLLBACK");
    var rows = c.createStatement().executeQuery(LONG.replace("400000", "400000000"));
    rows.next();
    rollback.execute();
    fails("rolled back", () -> count(rows));
  }

  private static void textArrivesWhole(Connection c) throws SQLException {
    var select = c.prepareStatement("SELECT " + (postgres ? "chr" : "char") + "(233) || " + parameter);
    for (String text : new String[] {"\u00df", "<a>&</a>".repeat(12800)}) {
      select.setString(1, text);
      var rows = select.executeQuery();
      rows.next();
      same("\u00e9" + text, rows.getString(1));
    }
  }

  private static void anUnreadResultDoesNotKeepLocks(Connection c) throws Exception {
    run(c, "INSERT INTO t (n) VALUES (1)", "BEGIN", "UPDATE t SET n = 2");
    var rows = c.createStatement().executeQuery(LONG);
    Thread.sleep(2000);
    run(other, "UPDATE t SET n = n + 10");
    same("11", value(other, "SELECT n FROM t"));
    fails("timed out", () -> count(rows));
    fails("the transaction is lost", () -> run(c, "COMMIT"));
  }

  /** The refusal takes the pool's whole wait, since JDBC has no timeout that ends a call. */
  private static void aWriteThatGotNoConnectionRunsOnce(Connection c) throws SQLException {
    var write = c.prepareStatement("INSERT INTO t (n) VALUES (1) RETURNING n");
    run(other, "BEGIN", "INSERT INTO t (n) VALUES (2)");
    fails("connections stayed pinned or busy", write::executeQuery);
    run(other, "COMMIT");
    stored(1);
    same(1, count(write.executeQuery()));
    stored(2);
  }

  private static void run(Connection c, String... statements) throws SQLException {
    for (String sql : statements) {
      c.createStatement().execute(sql);
    }
  }

  private static String value(Connection c, String sql) throws SQLException {
    try (var statement = c.createStatement()) {
      var rows = statement.executeQuery(sql);
      return rows.next() ? rows.getString(1) : null;
    }
  }

  private static int count(ResultSet rows) throws SQLException {
    int count = 0;
    while (rows.next()) {
      count++;
    }
    return count;
  }

  private static void stored(int want) throws SQLException {
    same("" + want, value(other, "SELECT count(*) FROM t"));
  }

  private static void fails(String message, Step step) {
    try {
      step.run();
    } catch (Exception e) {
      for (Throwable cause = e; cause != null; cause = cause.getCause()) {
        if (cause.toString().contains(message)) {
          return;
        }
      }
      throw new AssertionError("want an error with " + message, e);
    }
    throw new AssertionError("it succeeded, and should fail with " + message);
  }

  private static void same(Object want, Object got) {
    if (!Objects.equals(want, got)) {
      throw new AssertionError(String.format("got %.200s, want %.200s", got, want));
    }
  }
}
