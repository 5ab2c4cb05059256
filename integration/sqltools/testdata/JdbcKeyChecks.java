import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;

/** Uses examples/adopt with a token and no Handshake. It exits 1 if any result is wrong. */
public final class JdbcKeyChecks {
  public static void main(String[] args) {
    try {
      // The first round's close ends its session, so the second can make the same temp table.
      for (int round = 0; round < 2; round++) {
        check("jdbc:arrow-flight-sql://" + args[0] + "?useEncryption=false");
      }
    } catch (Throwable e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0); // The driver's threads would keep the process alive.
  }

  private static void check(String url) throws SQLException {
    Connection first = DriverManager.getConnection(url + "&token=first&catalog=archive");
    Connection second = DriverManager.getConnection(url + "&token=second");
    expect(first, "SELECT item FROM orders", "rope from archive");
    expect(second, "SELECT item FROM orders", "rope from sales");

    update(first, "CREATE TEMP TABLE notes AS SELECT 'mine' AS note");
    expect(first, "SELECT note FROM notes", "mine");
    expect(second, "SELECT count(*) FROM sqlite_temp_master", "0");

    for (Connection connection : new Connection[] {first, second}) {
      update(connection, "BEGIN");
      update(connection, "INSERT INTO orders VALUES ('nails')");
      expect(connection, "SELECT count(*) FROM orders", "2");
      update(connection, "ROLLBACK");
      expect(connection, "SELECT count(*) FROM orders", "1");
    }
    second.close();
    try {
      first.close();
    } catch (SQLException e) {
      // With a catalog, JDBC 18.3 closes the session, and then fails as it tries to do so again.
      if (!e.getMessage().contains("Channel shutdown invoked")) {
        throw e;
      }
    }
  }

  private static void update(Connection connection, String sql) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      statement.executeUpdate(sql);
    }
  }

  private static void expect(Connection connection, String sql, String want) throws SQLException {
    try (Statement statement = connection.createStatement();
        ResultSet rows = statement.executeQuery(sql)) {
      String got = rows.next() ? rows.getString(1) : null;
      if (!want.equals(got)) {
        throw new AssertionError(sql + ": got " + got + ", want " + want);
      }
    }
  }
}
