import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.io.IOException;
import java.net.URI;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Map;
import java.util.StringJoiner;

/** Drives a HikariCP pool of Flight SQL JDBC connections. */
public final class HikariDriver extends Driver {
  private static final int SIZE = 3;

  private HikariDataSource pool;

  public static void main(String[] args) throws IOException {
    new HikariDriver().serve();
  }

  @Override
  void connect(String uri, Map<String, String> params) {
    String address = URI.create(uri).getAuthority();
    HikariConfig config;
    if (params.containsKey("test-query")) {
      config = withTestQuery(address, params.get("catalog"));
    } else {
      config = new HikariConfig();
      config.setJdbcUrl(
          "jdbc:arrow-flight-sql://"
              + address
              + "?"
              + params.getOrDefault("headers", "catalog=" + params.get("catalog")));
    }
    config.addDataSourceProperty("useEncryption", "false");
    config.setMaximumPoolSize(SIZE);
    pool = new HikariDataSource(config);
  }

  private static HikariConfig withTestQuery(String address, String catalog) {
    // docs:begin hikari
    var config = new HikariConfig();
    config.setJdbcUrl("jdbc:arrow-flight-sql://" + address);
    config.addDataSourceProperty("catalog", catalog);
    config.setConnectionTestQuery("SELECT 1");
    config.setKeepaliveTime(5 * 60 * 1000); // shorter than the server's idle timeout
    // docs:end
    return config;
  }

  @Override
  String execute(String[] words) throws SQLException {
    switch (words[0]) {
      case "query-each" -> {
        return queryEach(words[1]);
      }
      case "close" -> pool.close();
      default -> throw new IllegalArgumentException("unknown command " + words[0]);
    }
    return "";
  }

  /** Borrows every connection of the pool at once, and runs a query on each. */
  private String queryEach(String sql) throws SQLException {
    var borrowed = new ArrayList<Connection>();
    var answers = new StringJoiner("\t");
    try {
      while (borrowed.size() < SIZE) {
        Connection connection = pool.getConnection();
        borrowed.add(connection);
        try {
          answers.add(JdbcDriver.query(connection, sql));
        } catch (SQLException e) {
          answers.add("error: " + describe(e));
        }
      }
    } finally {
      for (Connection connection : borrowed) {
        connection.close();
      }
    }
    return answers.toString();
  }
}
