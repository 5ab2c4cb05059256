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
		s.Do(node, "CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		s.Do(node, "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/nodes), strconv.Itoa((i+1)*slots/nodes-1))
		for _, earlier := range s.Nodes[:i] {
			s.Do(earlier, "CLUSTER", "MEET", "127.0.0.1", portOf(node.Addr), bus)
		}
	}
	s.awaitCluster()
	return s
}

func (s *Store) addRedis(t TB, options ...string) *Process {
	t.Helper()
	node := s.startRedis(t, options...)
	s.Nodes = append(s.Nodes, node)
	s.URL = "redis://:" + s.Password + "@" + s.Nodes[0].Addr
	return node
}

func (s *Store) startRedis(t TB, options ...string) *Process {
	t.Helper()
	program := Find(t, "redis-server", "redis-server", "valkey-server")
	addr := FreeAddr(t)
	args := append([]string{
		"--bind", "127.0.0.1", "--port", portOf(addr), "--requirepass", s.Password, "--masterauth", s.Password,
		"--dir", tempDir(t, ""), "--save", "", "--appendonly", "yes", "--appendfsync", "no", "--repl-diskless-sync-delay", "0",
	}, options...)
	return run(t, addr, func() *exec.Cmd { return exec.Command(program, args...) }, syscall.SIGKILL, func() error {
		_, err := s.Command(addr, "DBSIZE") // It is refused until the data is loaded.
		return err
	})
}

// AwaitReply runs a command on a Redis node until its reply contains want.
func (s *Store) AwaitReply(node *Process, want string, command ...string) {
	node.t.Helper()
	node.await(func() error {
		reply, err := s.Command(node.Addr, command...)
		if err == nil && !strings.Contains(fmt.Sprint(reply), want) {
			err = fmt.Errorf("%q is missing from:\n%v", want, reply)
		}
		return err
	})
}

func (s *Store) awaitCluster() {
	s.each(func(node *Process) { s.AwaitReply(node, "cluster_state:ok", "CLUSTER", "INFO") })
}

// Do is Command for a command that must succeed.
func (s *Store) Do(node *Process, command ...string) any {
	node.t.Helper()
	reply, err := s.Command(node.Addr, command...)
	Must(node.t, err)
	return reply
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
