package testserver

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

// AddReplica starts a replica of the first node of a Redis store, which may be
// a cluster, and waits until it has that node's data.
func (s *Store) AddReplica(t TB) *Process {
	t.Helper()
	primary := s.Nodes[0]
	var replica *Process
	if len(s.Nodes) == 1 {
		replica = s.startRedis(t, "--replicaof", "127.0.0.1", portOf(primary.Addr))
	} else {
		bus := portOf(FreeAddr(t))
		replica = s.startRedis(t, "--cluster-enabled", "yes", "--cluster-port", bus)
		s.each(func(node *Process) { s.Do(node, "CLUSTER", "MEET", "127.0.0.1", portOf(replica.Addr), bus) })
		id := s.Do(primary, "CLUSTER", "MYID").(string)
		s.AwaitReply(replica, id, "CLUSTER", "NODES")
		s.Do(replica, "CLUSTER", "REPLICATE", id)
		// A node votes only for a replica that it knows to be one.
		s.each(func(node *Process) { s.AwaitReply(node, "slave "+id, "CLUSTER", "NODES") })
	}
	s.AwaitReply(replica, "master_link_status:up", "INFO", "replication")
	s.AwaitReply(primary, "state=online", "INFO", "replication")
	s.Replicas = append(s.Replicas, replica)
	return replica
}

// AwaitReplica waits until the first Redis replica has all that its primary has now.
func (s *Store) AwaitReplica() {
	offset := func(node *Process) (n int) {
		_, rest, _ := strings.Cut(fmt.Sprint(s.Do(node, "INFO", "replication")), "master_repl_offset:")
		_, err := fmt.Sscan(rest, &n)
		Must(node.t, err)
		return n
	}
	written := offset(s.Nodes[0])
	s.Replicas[0].await(func() error {
		if copied := offset(s.Replicas[0]); copied < written {
			return fmt.Errorf("the replica has %d of %d bytes", copied, written)
		}
		return nil
	})
}

// MasterSet is the name under which a Sentinel knows its primary.
const MasterSet = "sessions"

const sentinelConfig = `bind 127.0.0.1
dir %[1]s
sentinel monitor %[2]s 127.0.0.1 %[3]s 1
sentinel auth-pass %[2]s %[4]s
sentinel down-after-milliseconds %[2]s 2000
sentinel failover-timeout %[2]s 5000
`

// A SentinelConfig describes a Sentinel. The zero value has no password.
type SentinelConfig struct {
	Password string
	// TLSPrimary, if set, is the address that AddTLS returned. The Sentinel
	// then sends its clients there, and itself accepts only TLS.
	TLSPrimary string
}

// Sentinel starts a Sentinel that watches a Redis store, and can fail it over alone.
func (s *Store) Sentinel(t TB, cfg SentinelConfig) *Process {
	t.Helper()
	program := Find(t, "redis-server", "redis-server", "valkey-server")
	dir, addr := tempDir(t, ""), FreeAddr(t)
	primary, settings := s.Nodes[0].Addr, []string{"port", portOf(addr)}
	if cfg.TLSPrimary != "" {
		primary, settings = cfg.TLSPrimary, append(redisTLS(t, addr), "port", "0", "tls-replication", "yes")
	}
	if cfg.Password != "" {
		settings = append(settings, "requirepass", cfg.Password)
	}
	config := fmt.Sprintf(sentinelConfig, dir, MasterSet, portOf(primary), s.Password)
	for setting := range slices.Chunk(settings, 2) {
		config += strings.Join(setting, " ") + "\n"
	}
	path := writeShared(t, dir, "sentinel.conf", config)
	sentinel := Run(t, addr, func() *exec.Cmd { return exec.Command(program, path, "--sentinel") })
	if len(s.Replicas) > 0 {
		// It can promote a replica only once it has heard the replica's own report.
		(&Store{Password: cfg.Password}).AwaitReply(sentinel, "master-link-status:ok", "SENTINEL", "REPLICAS", MasterSet)
	}
	return sentinel
}
