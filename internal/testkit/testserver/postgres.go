package testserver

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// Postgres starts a PostgreSQL server with one empty database. It offers TLS,
// with the certificate of [Certificate], though its URL does not ask for that.
func Postgres(t TB) *Store {
	t.Helper()
	dir, command := postgresHome(t)
	data, password := filepath.Join(dir, "data"), rand.Text()
	passwordFile := writeShared(t, dir, "password", password)
	mustRun(t, command(postgresProgram(t, "initdb"), "-D", data, "--no-sync", "--no-locale", "--encoding=UTF8",
		"--username=tester", "--pwfile="+passwordFile, "--auth=scram-sha-256"))
	s := &Store{Password: password}
	s.Nodes = []*Process{s.startPostgres(t, dir, command)}
	s.URL = s.postgresURL(s.Nodes[0].Addr)
	return s
}

// AddStandby starts a standby that streams from a PostgreSQL server.
func (s *Store) AddStandby(t TB) *Process {
	t.Helper()
	dir, command := postgresHome(t)
	mustRun(t, command(postgresProgram(t, "pg_basebackup"), "-D", filepath.Join(dir, "data"), "-d", s.URL,
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync"))
	standby := s.startPostgres(t, dir, command)
	s.Replicas = append(s.Replicas, standby)
	return standby
}

// PgBouncer starts a pooler in transaction mode in front of a PostgreSQL server.
// It has fewer server connections than a client's pool, and takes them in turn.
func (s *Store) PgBouncer(t TB) *Process {
	t.Helper()
	program := Find(t, "pgbouncer", "pgbouncer", "/usr/sbin/pgbouncer")
	dir, command := postgresHome(t)
	addr := FreeAddr(t)
	users := writeShared(t, dir, "users", fmt.Sprintf("%q %q\n", "tester", s.Password))
	config := writeShared(t, dir, "pgbouncer.ini", fmt.Sprintf(pgbouncerConfig, portOf(s.Nodes[0].Addr), portOf(addr), users))
	return Run(t, addr, func() *exec.Cmd { return command(program, config) })
}

const pgbouncerConfig = `[databases]
postgres = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`

func (s *Store) postgresURL(addr string) string {
	return "postgres://tester:" + s.Password + "@" + addr + "/postgres?sslmode=disable"
}

func (s *Store) startPostgres(t TB, dir string, command func(string, ...string) *exec.Cmd) *Process {
	t.Helper()
	program, addr, key := postgresProgram(t, "postgres"), FreeAddr(t), filepath.Join(dir, "key.pem")
	// PostgreSQL wants a key that it owns, and that no one else can read.
	mustRun(t, command("install", "-m", "600", writeShared(t, dir, "shared.pem", certificatePEM()), key))
	server := func() *exec.Cmd {
		return command(program, "-D", filepath.Join(dir, "data"), "-h", "127.0.0.1", "-p", portOf(addr),
			"-c", "unix_socket_directories=", "-c", "fsync=off", "-c", "dynamic_shared_memory_type=mmap",
			"-c", "ssl=on", "-c", "ssl_cert_file="+key, "-c", "ssl_key_file="+key)
	}
	// SIGQUIT is PostgreSQL's crash: the next start replays the log. SIGKILL
	// would leave its backends and shared memory behind.
	return run(t, addr, server, syscall.SIGQUIT, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		conn, err := pgconn.Connect(ctx, s.postgresURL(addr))
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
}

// postgresProgram returns the path of a program that is installed beside initdb.
func postgresProgram(t TB, name string) string {
	t.Helper()
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	slices.Reverse(debian)
	initdb, err := filepath.EvalSymlinks(Find(t, "postgresql", append([]string{"initdb"}, debian...)...))
	Must(t, err)
	return filepath.Join(filepath.Dir(initdb), name)
}

func mustRun(t TB, cmd *exec.Cmd) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Path, err, output)
	}
}

// writeShared writes a file that "nobody" can read. The directory keeps others out.
func writeShared(t TB, dir, name, text string) (path string) {
	t.Helper()
	path = filepath.Join(dir, name)
	Must(t, os.WriteFile(path, []byte(text), 0o600))
	Must(t, os.Chmod(path, 0o644))
	return path
}

// postgresHome returns a directory, and a way to run programs as its owner.
// PostgreSQL refuses to run as root, so root hands both to "nobody".
func postgresHome(t TB) (dir string, command func(string, ...string) *exec.Cmd) {
	t.Helper()
	if os.Geteuid() != 0 {
		return tempDir(t, ""), exec.Command
	}
	nobody, err := user.Lookup("nobody")
	Must(t, err)
	uid, err := strconv.Atoi(nobody.Uid)
	Must(t, err)
	gid, err := strconv.Atoi(nobody.Gid)
	Must(t, err)
	dir = tempDir(t, "/tmp") // Root's TMPDIR may be closed to others.
	Must(t, os.Chown(dir, uid, gid))
	return dir, func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Dir = dir
		runAs(cmd, uid, gid)
		return cmd
	}
}
