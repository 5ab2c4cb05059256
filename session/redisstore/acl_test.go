package redisstore_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/valkey-io/valkey-go"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session/redisstore"
	"github.com/flightsession/flightsession/session/storetest"
)

// documentedACL returns the words of the ACL SETUSER command in docs/stores.md.
func documentedACL(t *testing.T) []string {
	page, err := os.ReadFile("../../docs/stores.md")
	must(t, err)
	block := regexp.MustCompile("(?s)ACL SETUSER [^`]*").Find(page)
	return strings.Fields(strings.NewReplacer(`\`, "", "'", "").Replace(string(block)))
}

// openAsDocumented returns a store whose user has the documented ACL, changed by more.
func openAsDocumented(t *testing.T, server *testserver.Store, more ...string) *redisstore.Store {
	for _, node := range server.Nodes {
		server.Do(node, "ACL", "DELUSER", "flightsession")
		server.Do(node, append(documentedACL(t), more...)...)
	}
	option := valkey.MustParseURL("redis://flightsession:PASSWORD@" + server.Nodes[0].Addr)
	option.DisableCache = true
	return openWith(t, option, redisstore.Config{})
}

func TestDocumentedACLIsEnough(t *testing.T) {
	for name, start := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			store := openAsDocumented(t, server)
			must(t, store.Check(t.Context()))
			must(t, storetest.TestStore(t.Context(), store))
			for _, entry := range command(t, server, 0, "ACL", "LOG").([]any) {
				// The client offers its name with CLIENT SETINFO, and ignores a refusal.
				if denied := entry.(map[string]any)["object"]; denied != "client|setinfo" && denied != "client" {
					t.Errorf("the server denied %v", denied)
				}
			}
		})
	}
}

func TestDocumentedACLIsEnoughWithSentinel(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	server.Do(server.Nodes[0], documentedACL(t)...)
	sentinel := server.Sentinel(t, testserver.SentinelConfig{})
	store := open(t, "redis://flightsession:PASSWORD@"+sentinel.Addr+"/3?client_cache=0&master_set="+testserver.MasterSet)
	must(t, storetest.TestStore(t.Context(), store))
}

func TestMGETIsOptional(t *testing.T) {
	t.Parallel()
	must(t, storetest.TestStore(t.Context(), openAsDocumented(t, testserver.Redis(t), "-mget")))
}

func TestCheckNamesWhatTheACLLacks(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	must(t, openAsDocumented(t, server).Check(t.Context())) // The server now has the script.

	causes := map[string]string{"-get": "GET", "-eval": "'eval'", "-evalsha": "'evalsha'", "resetkeys ~flightsession:1:{*": "key"}
	scripts, err := filepath.Glob("lua/*.lua")
	must(t, err)
	for _, path := range scripts {
		source, err := os.ReadFile(path)
		must(t, err)
		for _, call := range regexp.MustCompile(`redis\.call\('(\w+)'`).FindAllStringSubmatch(string(source), -1) {
			causes["-"+call[1]] = "refuses " + call[1] + ","
		}
	}
	if causes["-TIME"] == "" {
		t.Fatal("the scripts' commands were not found")
	}
	for rule, cause := range causes {
		err := openAsDocumented(t, server, strings.Fields(rule)...).Check(t.Context())
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("with %s, Check returned %v; want %q", rule, err, cause)
		}
	}
	if n := command(t, server, 0, "DBSIZE"); n != int64(0) {
		t.Errorf("Check left %v keys", n)
	}
}
