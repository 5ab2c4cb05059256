package testserver

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"sync"
)

// certificatePEM returns the certificate of net/http/httptest, and then its key.
var certificatePEM = sync.OnceValue(func() string {
	server := httptest.NewTLSServer(nil)
	server.Close()
	pair := server.TLS.Certificates[0]
	key, _ := x509.MarshalPKCS8PrivateKey(pair.PrivateKey) // A server that gets no key says so.
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
})

// Certificate returns the path of a file with the certificate and key that the
// servers use. The certificate signs itself, and is for 127.0.0.1 but not localhost.
func Certificate(t TB) string {
	t.Helper()
	return writeShared(t, tempDir(t, ""), "certificate.pem", certificatePEM())
}

// redisTLS returns the settings, as names and values, that give a Redis server
// or a Sentinel a TLS port at addr.
func redisTLS(t TB, addr string) []string {
	file := Certificate(t)
	return []string{
		"tls-cert-file", file, "tls-key-file", file, "tls-ca-cert-file", file, "tls-auth-clients", "no", "tls-port", portOf(addr),
	}
}

// AddTLS opens a TLS port on the first node of a Redis store, and returns its address.
func (s *Store) AddTLS(t TB) (addr string) {
	t.Helper()
	addr = FreeAddr(t)
	s.Do(s.Nodes[0], append([]string{"CONFIG", "SET"}, redisTLS(t, addr)...)...)
	return addr
}
