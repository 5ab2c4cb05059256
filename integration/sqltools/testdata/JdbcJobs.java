import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;

/** Runs twenty jobs that each make a setting and close, while one connection with its own stays open. */
public final class JdbcJobs {
  public static void main(String[] args) {
    String url = "jdbc:arrow-flight-sql://" + args[0] + "?useEncryption=false";
    try (var lasting = DriverManager.getConnection(url)) {
      lasting.createStatement().execute("SET application_name = 'lasting'");
      for (int n = 0; n < 20; n++) {
        try (var job = DriverManager.getConnection(url)) {
          wantName(job, "");
          job.createStatement().execute("SET application_name = 'job" + n + "'");
          wantName(lasting, "lasting");
          wantName(job, "job" + n);
        }
      }
    } catch (Throwable e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0); // The driver's threads would keep the process alive.
  }

  private static void wantName(Connection c, String want) throws SQLException {
    try (var statement = c.createStatement()) {
      var rows = statement.executeQuery("SHOW application_name");
      if (!rows.next() || !rows.getString(1).equals(want)) {
        throw new AssertionError("got " + rows.getString(1) + ", want " + want);
      }
    }
  }
}
