package testserver

import (
	"context"
	"crypto/rand"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/valkey-io/valkey-go"
)

// Redis starts one redis-server, or else one valkey-server.
func Redis(t TB) *Store {
	t.Helper()
	s := &Store{Password: rand.Text()}
	s.addRedis(t)
	return s
}

// RedisCluster starts a cluster of three primaries.
func RedisCluster(t TB) *Store {
	t.Helper()
	const nodes, slots = 3, 16384
	s := &Store{Password: rand.Text()}
	for i := range nodes {
		bus := portOf(FreeAddr(t))
		node := s.addRedis(t, "--cluster-enabled", "yes", "--cluster-port", bus)
		do := func(node *Process, command ...string) {
			_, err := s.Command(node.Addr, command...)
			Must(t, err)
		}
		do(node, "CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		do(node, "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/nodes), strconv.Itoa((i+1)*slots/nodes-1))
		for _, earlier := range s.Nodes[:i] {
			do(earlier, "CLUSTER", "MEET", "127.0.0.1", portOf(node.Addr), bus)
		}
	}
	s.awaitCluster()
	return s
}

func (s *Store) addRedis(t TB, options ...string) *Process {
	t.Helper()
	program := find(t, "redis-server", "redis-server", "valkey-server")
	addr := FreeAddr(t)
	args := append([]string{
		"--bind", "127.0.0.1", "--port", portOf(addr), "--requirepass", s.Password,
		"--dir", tempDir(t, ""), "--save", "", "--appendonly", "yes", "--appendfsync", "no",
	}, options...)
	node := run(t, addr, func() *exec.Cmd { return exec.Command(program, args...) }, syscall.SIGKILL, func() error {
		_, err := s.Command(addr, "DBSIZE") // It is refused until the data is loaded.
		return err
	})
	s.Nodes = append(s.Nodes, node)
	s.URL = "redis://:" + s.Password + "@" + s.Nodes[0].Addr
	return node
}

func (s *Store) awaitCluster() {
	s.each(func(node *Process) {
		node.await(func() error {
			info, err := s.Command(node.Addr, "CLUSTER", "INFO")
			if err == nil && !strings.Contains(fmt.Sprint(info), "cluster_state:ok") {
				err = fmt.Errorf("the cluster is not up:\n%s", info)
			}
			return err
		})
	})
}

// Command runs one command on the Redis node at addr, on a new connection.
func (s *Store) Command(addr string, command ...string) (any, error) {
	client, err := valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{addr}, Password: s.Password, ForceSingleClient: true, DisableCache: true,
	})
	if client != nil {
		defer client.Close()
	}
	if err != nil {
		return nil, err
	}
	return client.Do(context.Background(), client.B().Arbitrary(command...).Build()).ToAny()
}
