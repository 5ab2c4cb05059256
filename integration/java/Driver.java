import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/** The driver protocol that docs/interop.md describes, for the Java clients. */
abstract class Driver {
  abstract void connect(String uri, Map<String, String> params) throws Exception;

  /** Runs any command but connect, and returns its answer. */
  abstract String execute(String[] words) throws Exception;

  /** Answers commands from stdin until it ends, then exits. */
  final void serve() throws IOException {
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    for (String line; (line = in.readLine()) != null; ) {
      try {
        out.println("ok\t" + dispatch(line.split("\t")));
      } catch (Exception e) {
        out.println("error\t" + describe(e));
      }
    }
    System.exit(0);
  }

  /** Returns an exception and its causes on one line. */
  static String describe(Throwable failure) {
    var text = new StringBuilder();
    for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
      text.append(cause.toString().replaceAll("\\s+", " ")).append("; ");
    }
    return text.toString();
  }

  private String dispatch(String[] words) throws Exception {
    if (!words[0].equals("connect")) {
      return execute(words);
    }
    var params = new HashMap<String, String>();
    for (int i = 2; i < words.length; i++) {
      String[] pair = words[i].split("=", 2);
      params.put(pair[0], pair[1]);
    }
    connect(words[1], params);
    return "";
  }
}
