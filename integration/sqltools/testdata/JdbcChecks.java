import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Objects;
import java.util.StringJoiner;

/** Uses `flightsession serve` as a SQL tool does. It exits 1 if any result is wrong. */
public final class JdbcChecks {
  private static Connection connection;
  private static int failures;

  interface Binder {
    void bind(PreparedStatement statement) throws SQLException;
  }

  public static void main(String[] args) {
    try {
      connection = DriverManager.getConnection("jdbc:arrow-flight-sql://" + args[0] + "?useEncryption=false");
      parameters();
      values();
      metadata();
    } catch (Throwable e) {
      e.printStackTrace();
      failures++;
    }
    System.exit(failures == 0 ? 0 : 1); // The driver's threads would keep the process alive.
  }

  private static void parameters() throws SQLException {
    expect("rope", "SELECT item FROM orders WHERE id = ?", s -> s.setInt(1, 2));
    expect("rope", "SELECT item FROM orders WHERE id = :id", s -> s.setLong(1, 2));
    expect("2", "SELECT id FROM orders WHERE item = @item", s -> s.setString(1, "rope"));
    expect("4,12", "SELECT id FROM orders WHERE amount > ?", s -> s.setInt(1, 300));
    expect("1", "SELECT id FROM orders WHERE amount = ?", s -> s.setDouble(1, 120.5));
    expect("4,12", "SELECT id FROM orders WHERE amount*2 > ?", s -> s.setString(1, "600"));
    expect("4,12", "SELECT id FROM orders WHERE amount*2 > CAST(? AS REAL)", s -> s.setInt(1, 600));
    expect("2,3", "SELECT id FROM orders LIMIT ? OFFSET ?", s -> {
      s.setInt(1, 2);
      s.setInt(2, 1);
    });
  }

  private static void values() throws SQLException {
    connection.createStatement().executeUpdate("CREATE TABLE bills (id INT, day DATE, cost DECIMAL(9,2), paid BOOLEAN, scan BLOB)");
    try (var insert = connection.prepareStatement("INSERT INTO bills VALUES (?, ?, ?, ?, ?)")) {
      insert.setInt(1, 7);
      insert.setString(2, "2024-01-31");
      insert.setBigDecimal(3, new BigDecimal("12.50"));
      insert.setBoolean(4, true);
      insert.setBytes(5, new byte[] {1, 2});
      same("the rows inserted", 1, insert.executeUpdate());
    }
    expect("7 12.5 1 0102", "SELECT format('%s %s %s %s', id, cost, paid, hex(scan)) FROM bills", s -> {});
    expect("2024-01-31", "SELECT day FROM bills WHERE day = ?", s -> s.setString(1, "2024-01-31"));
    expect("8", "INSERT INTO bills (id) VALUES (?) RETURNING id", s -> s.setInt(1, 8));
    expect("7,8", "SELECT id FROM bills", s -> {});
  }

  private static void metadata() throws Exception {
    DatabaseMetaData metadata = connection.getMetaData();
    int called = 0;
    for (Method method : DatabaseMetaData.class.getDeclaredMethods()) {
      Class<?>[] types = method.getParameterTypes();
      Object[] arguments = new Object[types.length];
      for (int i = 0; i < types.length; i++) {
        if (types[i] == int.class) {
          arguments[i] = method.getName().contains("ResultSet") ? ResultSet.TYPE_FORWARD_ONLY : Connection.TRANSACTION_SERIALIZABLE;
        } else if (types[i] == boolean.class) {
          arguments[i] = false;
        } else if (types[i] == String.class && i % 3 == 2) { // after a catalog and a schema
          arguments[i] = "orders";
        }
      }
      try {
        called++;
        if (method.invoke(metadata, arguments) instanceof ResultSet rows) {
          column(rows, 1);
        }
      } catch (InvocationTargetException e) {
        // The driver itself lacks some methods, and says so with these.
        Throwable cause = e.getCause();
        if (!(cause instanceof UnsupportedOperationException || String.valueOf(cause.getMessage()).startsWith("todo: implement"))) {
          same(method.getName(), "an answer", cause);
        }
      }
    }
    System.out.println("called " + called + " methods of DatabaseMetaData");
    same("over 150 methods", true, called > 150);
    same("the product", "flightsession", metadata.getDatabaseProductName());
    same("the statement limit", 1 << 20, metadata.getMaxStatementLength());
    same("serializable", true, metadata.supportsTransactionIsolationLevel(Connection.TRANSACTION_SERIALIZABLE));
    same("UNION ALL", true, metadata.supportsUnionAll());
    same("GROUP BY", true, metadata.supportsGroupBy());
    same("outer joins", true, metadata.supportsOuterJoins());
    same("full outer joins", true, metadata.supportsFullOuterJoins());
    same("forward-only results", true, metadata.supportsResultSetType(ResultSet.TYPE_FORWARD_ONLY));
    same("stored procedures", false, metadata.supportsStoredProcedures());
    same("the column types", "BIGINT,VARCHAR,DOUBLE,BIGINT,VARBINARY", column(metadata.getColumns("sales", null, "bills", null), 6));
  }

  private static void expect(String want, String sql, Binder binder) {
    try (var statement = connection.prepareStatement(sql)) {
      binder.bind(statement);
      same(sql, want, column(statement.executeQuery(), 1));
    } catch (SQLException | RuntimeException e) {
      same(sql, want, e);
    }
  }

  private static String column(ResultSet rows, int index) throws SQLException {
    var values = new StringJoiner(",");
    try (rows) {
      while (rows.next()) {
        values.add(rows.getString(index));
      }
    }
    return values.toString();
  }

  private static void same(String what, Object want, Object got) {
    if (!Objects.equals(want, got)) {
      failures++;
      System.out.println(what + ": got " + got + ", want " + want);
    }
  }
}
