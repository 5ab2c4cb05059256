package testserver

import (
	"context"
	"crypto/rand"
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

// Postgres starts a PostgreSQL server with one empty database.
func Postgres(t TB) *Store {
	t.Helper()
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	slices.Reverse(debian)
	initdb, err := filepath.EvalSymlinks(find(t, "postgresql", append([]string{"initdb"}, debian...)...))
	Must(t, err)

	dir, command := postgresHome(t)
	data, passwordFile := filepath.Join(dir, "data"), filepath.Join(dir, "password")
	addr, password := FreeAddr(t), rand.Text()
	Must(t, os.WriteFile(passwordFile, []byte(password), 0o600))
	Must(t, os.Chmod(passwordFile, 0o644)) // For "nobody"; the directory keeps others out.
	output, err := command(initdb, "-D", data, "--no-sync", "--no-locale", "--encoding=UTF8",
		"--username=tester", "--pwfile="+passwordFile, "--auth=scram-sha-256").CombinedOutput()
	if err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}

	url := "postgres://tester:" + password + "@" + addr + "/postgres?sslmode=disable"
	server := func() *exec.Cmd {
		return command(filepath.Join(filepath.Dir(initdb), "postgres"), "-D", data, "-h", "127.0.0.1", "-p", portOf(addr),
			"-c", "unix_socket_directories=", "-c", "fsync=off", "-c", "dynamic_shared_memory_type=mmap")
	}
	// SIGQUIT is PostgreSQL's crash: the next start replays the log. SIGKILL
	// would leave its backends and shared memory behind.
	node := run(t, addr, server, syscall.SIGQUIT, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		conn, err := pgconn.Connect(ctx, url)
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
	return &Store{URL: url, Password: password, Nodes: []*Process{node}}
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
