package arrowgo_test

import (
	"bufio"
	"strings"
	"testing"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

func TestArrowsScenarioClientPasses(t *testing.T) {
	serverProgram := testserver.Build(t, "../cmd/flight-integration-server")
	clientProgram := testserver.Build(t, ".", "tool")
	for _, mode := range []string{"stateful", "stateless"} {
		t.Run(mode, func(t *testing.T) {
			server := testserver.Command(t, serverProgram, "-port=0", "-scenario", "session_options", "-mode", mode)
			stdout, err := server.StdoutPipe()
			must(t, err)
			must(t, server.Start())
			line, _ := bufio.NewReader(stdout).ReadString('\n')
			port, ok := strings.CutPrefix(strings.TrimSpace(line), "Server listening on localhost:")
			if !ok {
				t.Fatalf("the server's first line is %q", line)
			}

			// Arrow's client has the stock jar, which now and then drops a cookie.
			for range 3 {
				out, err := testserver.Command(t, clientProgram,
					"-host", "localhost", "-port="+port, "-scenario", "session_options").CombinedOutput()
				if err == nil {
					return
				}
				t.Logf("%v\n%s", err, out)
			}
			t.Error("the client failed three times")
		})
	}
}
