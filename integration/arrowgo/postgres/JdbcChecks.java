import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

/**
 * Tests examples/postgres with the Flight SQL JDBC driver. The Go test beside it sets up the server,
 * and passes its address and the number of schemas.
 */
public final class JdbcChecks {
  private static final String MINE = "SELECT * FROM mine";
  private static final String ENDLESS = "SELECT generate_series(1, 2000000000)";
  private static String address;

  public static void main(String[] args) throws Exception {
    address = args[0];
    try (var watcher = connect("public")) {
      terminatedBackend(watcher);
      cancelledQuery(watcher);
      halfReadResult(watcher);
    }
    rollbackAfterAChangeOfSchema();
    parameters();
    manySessions(Integer.parseInt(args[1]));
    System.exit(0);
  }

  /** The driver cannot set the option, but sends a property that it does not know as a header. */
  private static Connection connect(String schema) throws SQLException {
    return DriverManager.getConnection(
        "jdbc:arrow-flight-sql://" + address + "?useEncryption=false&schema=" + schema, "ada", "secret");
  }

  private static void terminatedBackend(Connection watcher) throws Exception {
    try (var c = connect("s1")) {
      terminate(watcher, c);
      want(c, MINE, "s1");
      run(c, "BEGIN");
      run(c, "INSERT INTO public.log VALUES (1)");
      terminate(watcher, c);
      wantError(c, "INSERT INTO public.log VALUES (2)", "the transaction is lost");
      wantError(c, "COMMIT", "the transaction is lost");
      run(c, "ROLLBACK");
      want(c, "SELECT name, (SELECT count(*) FROM public.log) FROM mine", "s1 0");
    }
  }

  private static void terminate(Connection watcher, Connection victim) throws SQLException {
    run(watcher, "SELECT pg_terminate_backend(" + run(victim, "SELECT pg_backend_pid()") + ", 20000)");
  }

  private static void cancelledQuery(Connection watcher) throws Exception {
    try (var c = connect("s2")) {
      run(c, "CREATE TEMP TABLE kept AS SELECT 1");
      try (var statement = c.createStatement()) {
        statement.executeQuery(ENDLESS).next();
        wantRunning(watcher, "1");
        statement.cancel();
      }
      wantRunning(watcher, "0");
      want(c, "SELECT * FROM mine, kept", "s2 1");
      run(c, "DROP TABLE kept");
    }
  }

  private static void halfReadResult(Connection watcher) throws Exception {
    try (var c = connect("s3")) {
      try (var statement = c.createStatement();
          var rows = statement.executeQuery(ENDLESS)) {
        rows.next();
        want(c, MINE, "s3");
        wantRunning(watcher, "1");
      }
      wantRunning(watcher, "0");
      want(c, MINE, "s3");
    }
  }

  private static void rollbackAfterAChangeOfSchema() throws SQLException {
    try (var c = connect("s4");
        var other = connect("s6")) {
      run(c, "BEGIN");
      run(c, "SET search_path = s5");
      want(c, MINE, "s5");
      want(other, MINE, "s6");
      run(c, "ROLLBACK");
      want(c, MINE, "s4");
    }
  }

  private static void parameters() throws SQLException {
    try (var c = connect("public");
        var insert = c.prepareStatement("INSERT INTO log VALUES ($1)");
        var select = c.prepareStatement("SELECT n * 10 FROM log WHERE n = $1")) {
      for (int n = 1; n <= 3; n++) {
        insert.setInt(1, n);
        expect("inserted rows", "" + insert.executeUpdate(), "1");
        select.setInt(1, n);
        try (var rows = select.executeQuery()) {
          rows.next();
          expect("a bound query", rows.getString(1), n + "0");
        }
      }
      run(c, "DELETE FROM log");
    }
  }

  /** Each connection reads as it opens, which starts its session, and again once all are open. */
  private static void manySessions(int count) throws Exception {
    long start = System.nanoTime();
    var connections = new Connection[count];
    List<Callable<Void>> reads = new ArrayList<>();
    for (int n = 0; n < count; n++) {
      int i = n;
      reads.add(
          () -> {
            if (connections[i] == null) {
              connections[i] = connect("s" + i);
            }
            want(connections[i], MINE, "s" + i);
            return null;
          });
    }
    var workers = Executors.newFixedThreadPool(100);
    try {
      for (int round = 0; round < 2; round++) {
        for (var read : workers.invokeAll(reads)) {
          read.get();
        }
      }
    } finally {
      workers.shutdown();
    }
    System.out.printf("%d sessions in %.0f s%n", count, (System.nanoTime() - start) / 1e9);
  }

  /** Returns the values of the statement's result, if it has one. */
  private static String run(Connection c, String sql) throws SQLException {
    var values = new StringJoiner(" ");
    try (var statement = c.createStatement()) {
      if (statement.execute(sql)) {
        var rows = statement.getResultSet();
        while (rows.next()) {
          for (int i = 1; i <= rows.getMetaData().getColumnCount(); i++) {
            values.add(rows.getString(i));
          }
        }
      }
    }
    return values.toString();
  }

  private static void want(Connection c, String sql, String want) throws SQLException {
    expect(sql, run(c, sql), want);
  }

  private static void wantError(Connection c, String sql, String part) {
    try {
      run(c, sql);
    } catch (SQLException e) {
      if (e.toString().contains(part)) {
        return;
      }
      throw new AssertionError(sql + ": want an error with " + part, e);
    }
    throw new AssertionError(sql + " succeeded");
  }

  private static void wantRunning(Connection watcher, String count) throws Exception {
    String sql = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query = '" + ENDLESS + "'";
    for (int tries = 0; tries < 1000 && !run(watcher, sql).equals(count); tries++) {
      Thread.sleep(25);
    }
    want(watcher, sql, count);
  }

  private static void expect(String what, String got, String want) {
    if (!got.equals(want)) {
      throw new AssertionError(what + ": got " + got + ", want " + want);
    }
  }
}
