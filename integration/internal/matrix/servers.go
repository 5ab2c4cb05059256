package main

import (
	"net"
	"slices"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/flightsession/flightsession/integration"
)

// runScenario runs our scenario client, which ends in a new session after a
// close, against the server: directly, and then with a second cookie in the jar.
func (p serverPeer) runScenario(t *trial) {
	addr := t.server(p.argv...)
	tap := t.tap(addr, hooks{header: func(md metadata.MD) { md.Append("set-cookie", "balancer=1") }})
	for _, addr := range []string{addr, tap.addr} {
		host, port, err := net.SplitHostPort(addr)
		t.must(err)
		t.must(t.command(tool("go/flight-integration-client"), "-host", host, "-port="+port, "-scenario", "session_options").Run())
	}
	if sent := tap.cookies("DoAction"); !strings.Contains(sent, "balancer=1") || !strings.Contains(sent, "arrow_flight_session") {
		t.failf("the jar did not send both cookies")
	}
}

// findFaults checks that "flightsession check" finds the server's known faults, and no others.
func (p serverPeer) findFaults(t *trial) {
	report := t.runCheck("check", "--malformed", "grpc://"+t.server(p.argv...))
	var found []string
	for _, r := range report.Results {
		if r.Status == integration.Fail {
			found = append(found, r.Name)
		}
	}
	if !slices.Equal(found, strings.Fields(p.faults)) {
		t.failf("check found %q, want %q", found, p.faults)
	}
}
