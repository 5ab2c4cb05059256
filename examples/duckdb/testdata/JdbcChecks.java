import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Objects;

/** Uses the example through JDBC, which goes by a statement's columns to tell an update from a query. */
public final class JdbcChecks {
  public static void main(String[] args) {
    try {
      check(DriverManager.getConnection("jdbc:arrow-flight-sql://" + args[0] + "?useEncryption=false"));
    } catch (Throwable e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0); // The driver's threads would keep the process alive.
  }

  private static void check(Connection connection) throws SQLException {
    var statement = connection.createStatement();
    for (String sql : new String[] {"CREATE SCHEMA s", "USE s", "CREATE TEMP TABLE t (n INT, day DATE)", "SET TimeZone = 'Asia/Tokyo'", "BEGIN"}) {
      same(false, statement.execute(sql));
    }
    same(2, statement.executeUpdate("INSERT INTO t (n) VALUES (1), (2)"));
    same(false, statement.execute("ROLLBACK"));
    var insert = connection.prepareStatement("INSERT INTO t VALUES (?, ?)");
    insert.setInt(1, 3);
    insert.setString(2, "2024-01-31");
    same(1, insert.executeUpdate());
    same("4", first(statement.executeQuery("INSERT INTO t (n) VALUES (4) RETURNING n")));
    same("1.25", first(statement.executeQuery("SELECT 1.25")));
    var select = connection.prepareStatement("SELECT day::TEXT FROM t WHERE n = ?");
    select.setInt(1, 3);
    same("2024-01-31", first(select.executeQuery()));
    same("s", first(statement.executeQuery("SELECT current_schema()")));
    connection.prepareStatement("DELETE FROM t; SELECT 1");
    statement.executeUpdate("INSERT INTO t (n) VALUES (5); INSERT INTO t (n) VALUES (6)");
    same("4", first(statement.executeQuery("SELECT count(*) FROM t")));
  }

  private static String first(ResultSet rows) throws SQLException {
    return rows.next() ? rows.getString(1) : null;
  }

  private static void same(Object want, Object got) {
    if (!Objects.equals(want, got)) {
      throw new AssertionError("got " + got + ", want " + want);
    }
  }
}
