package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// haproxyConfig passes a call on to the next backend only if it could not
// connect, and so has sent nothing.
const haproxyConfig = `global
	maxconn 1000
	nbthread 1
defaults
	mode http
	timeout connect 5s
	timeout client 2m
	timeout server 2m
	retries 3
	retry-on conn-failure
	option redispatch 1
listen flight
	bind %s proto h2
	balance roundrobin
	http-reuse always
`

// HAProxy starts a proxy for plaintext gRPC that gives each call to the next
// backend, even calls that share a connection.
func HAProxy(t TB, backends ...string) *Process {
	t.Helper()
	return haproxy(t, "", backends)
}

// StickyHAProxy is HAProxy with a cookie of its own, which keeps a client on
// one backend for as long as that accepts connections.
func StickyHAProxy(t TB, backends ...string) *Process {
	t.Helper()
	return haproxy(t, "\tcookie node insert\n", backends)
}

func haproxy(t TB, moreConfig string, backends []string) *Process {
	t.Helper()
	program := Find(t, "haproxy", "haproxy", "/usr/sbin/haproxy")
	addr := FreeAddr(t)
	config := fmt.Appendf(nil, haproxyConfig+"%s", addr, moreConfig)
	for i, backend := range backends {
		config = fmt.Appendf(config, "\tserver replica%d %s proto h2 cookie replica%[1]d\n", i, backend)
	}
	path := filepath.Join(tempDir(t, ""), "haproxy.cfg")
	Must(t, os.WriteFile(path, config, 0o600))
	return Run(t, addr, func() *exec.Cmd { return exec.Command(program, "-db", "-f", path) })
}
