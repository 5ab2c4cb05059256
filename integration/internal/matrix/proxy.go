package main

import (
	"net"
	"os"
	"slices"

	"github.com/flightsession/flightsession/integration/internal/testcert"
)

// throughProxy runs a client over TLS through HAProxy, to two nodes that share
// no store: a stateful session works only if the client echoes both cookies.
func throughProxy(t *trial, p clientPeer) {
	cert, key, err := testcert.New()
	t.must(err)
	ca, bundle := t.file("ca.pem", cert), t.file("haproxy.pem", slices.Concat(cert, key))
	for _, mode := range modes {
		// HAProxy inherits a bound socket, so there is no port to guess or wait for.
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		t.must(err)
		t.cleanup(func() { listener.Close() })
		socket, err := listener.File()
		t.must(err)
		t.cleanup(func() { socket.Close() })

		one, two := t.serve(mode), t.serve(mode)
		if t.watches != nil {
			t.watches[listener.Addr().String()] = slices.Concat(t.watches[one], t.watches[two])
		}
		cmd := t.command("haproxy", "-db", "-f", "integration/internal/matrix/haproxy.cfg")
		cmd.ExtraFiles = []*os.File{socket}
		cmd.Env = append(cmd.Env, "LISTEN=fd@3", "CERTIFICATE="+bundle, "NODE_ONE="+one, "NODE_TWO="+two)
		t.start(cmd)
		useSession(t.clientOf(p, "grpc+tls://"+listener.Addr().String(), "ca="+ca))
	}
}
