package storeurl_test

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/storeurl"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
)

// expectError checks that Open names the cause and shows no part of a password.
func expectError(t *testing.T, url, cause string, secrets ...string) {
	t.Helper()
	_, _, err := storeurl.Open(t.Context(), url)
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("Open(%q) returned %v, want %q", url, err, cause)
	}
	for _, secret := range append(secrets, "hunter", "sesame") {
		if text := fmt.Sprintf("%v %#v", err, err); strings.Contains(text, secret) {
			t.Errorf("Open(%q) shows %q: %s", url, secret, text)
		}
	}
}

func TestMemory(t *testing.T) {
	store, closeStore, err := storeurl.Open(t.Context(), "memory")
	testserver.Must(t, err)
	defer closeStore()
	if _, ok := store.(*session.MemoryStore); !ok {
		t.Errorf("got a %T", store)
	}
}

func TestServers(t *testing.T) {
	for name, tc := range map[string]struct {
		start         func(testserver.TB) *testserver.Store
		alias         string
		wrongPassword string
	}{
		"redis":    {testserver.Redis, "valkey", "WRONGPASS"},
		"cluster":  {testserver.RedisCluster, "valkey", "WRONGPASS"},
		"postgres": {testserver.Postgres, "postgresql", "password authentication failed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := tc.start(t)
			writer, closeWriter, err := storeurl.Open(t.Context(), server.URL)
			testserver.Must(t, err)
			testserver.Must(t, writer.Save(t.Context(), "k", session.Record{Rev: 1}, 0))
			closeWriter()

			_, rest, _ := strings.Cut(server.URL, ":")
			reader, closeReader, err := storeurl.Open(t.Context(), tc.alias+":"+rest)
			testserver.Must(t, err)
			_, err = reader.Load(t.Context(), "k")
			testserver.Must(t, err)

			expectError(t, strings.Replace(server.URL, server.Password, "hunter", 1), tc.wrongPassword)

			server.Stall()
			start := time.Now()
			expectError(t, server.URL, "at "+server.Nodes[0].Addr+": no answer within 5s", server.Password)
			closeReader()
			if waited := time.Since(start); waited > 14*time.Second {
				t.Errorf("opening and closing took %v on a stalled server", waited)
			}

			server.Kill()
			expectError(t, server.URL, "connection refused", server.Password)
		})
	}
}

func TestBadURLs(t *testing.T) {
	addr := testserver.FreeAddr(t)
	for url, cause := range map[string]string{
		"":                             `must be "memory"`,
		"redis":                        `must be "memory"`,
		"mysql://u:hunter@ADDR":        `must be "memory"`,
		"u:hunter@ADDR":                `must be "memory"`,
		"host=ADDR password=hunter":    `must be "memory"`,
		"redis://u:hunter@ADDR/db":     "invalid database number",
		"redis://u:hunter se@ADDR":     "percent-encoded",
		"redis://u:hunter\n@ADDR":      "percent-encoded",
		"rediss://u:hunter@ADDR":       "connection refused",
		"redis://hunter@ADDR":          "connection refused",
		"redis://ADDR?password=hunter": "connection refused",

		"postgres://u@ADDR/d?password=hunter":                        "connection refused",
		"postgres://u@ADDR,ADDR/d?pass%77ord=hunter":                 "connection refused",
		"postgres://u:hunter@ADDR/d?sslmode=odd&sslpassword=sesame":  "sslmode",
		"postgres://u:hunter@ADDR/d?pool_max_conns=x":                "pool_max_conns",
		"postgres://u@ADDR/d?password=hunter&sesame":                 "NAME=VALUE",
		"postgres://u@ADDR/d?password=hunter=sesame":                 "cannot",
		"postgres://u@ADDR/d?sslmode=disable;password=hunter":        "NAME=VALUE",
		"postgres://u@ADDR/d&password=hunter":                        `"?"`,
		"postgres://u:hun%74er@ADDR/hunter?application_name=a%40b.c": "connection refused",
	} {
		expectError(t, strings.ReplaceAll(url, "ADDR", addr), cause)
	}
	for _, scheme := range []string{"redis", "postgres"} {
		for _, punctuation := range []string{"/", "?", "#", "@", "%zz", "/?a="} {
			for _, start := range []string{"127.0.0.1:hunter", addr} {
				expectError(t, scheme+"://"+start+punctuation+"sesame@"+addr, "percent-encode")
			}
		}
		expectError(t, scheme+"://127.0.0.1:hunter", `"@HOST" is missing`)
	}
}

func TestServerThatRepeatsThePassword(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testserver.Must(t, err)
	defer listener.Close()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					if strings.HasPrefix(lines.Text(), "*") { // the start of a command
						fmt.Fprint(conn, "-ERR no such user or password as 'hunter/2'\r\n")
					}
				}
			}()
		}
	}()
	expectError(t, "redis://:hunter%2F2@"+listener.Addr().String(), "no such user or password")
}
