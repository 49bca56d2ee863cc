package pgtest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
)

// A PoolMode says for how long a pooler lends one of the server's connections to a client.
type PoolMode string

// These are the pooling modes of PgBouncer that the tests use.
const (
	TransactionMode PoolMode = "transaction" // a client has the connection for one transaction
	SessionMode     PoolMode = "session"     // a client has the connection until it disconnects
)

// poolerConfig is PgBouncer's file of settings. PgBouncer refuses search_path in a client's URL, so connect_query sets
// the schema. In session mode, server_reset_query cleans a connection after each client, and sets the schema again.
// With auth_user, every user of the server can log in.
const poolerConfig = `[databases]
postgres = host=%[1]s port=%[2]s auth_user=relay connect_query='SET search_path = %[3]s'

[pgbouncer]
listen_addr = %[4]s
listen_port = %[5]s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = %[6]s
server_reset_query = RESET ALL; DEALLOCATE ALL; UNLISTEN *; SELECT pg_advisory_unlock_all(); SET search_path = %[3]s
%[7]s
`

// Pooled runs PgBouncer in front of the DB until the test ends. It returns a DB for the same schema, whose URL goes
// through PgBouncer. The settings are lines of PgBouncer's config. For example, "default_pool_size = 1" makes all
// clients share one connection. The test is skipped if PgBouncer is not installed.
func (db *DB) Pooled(mode PoolMode, settings ...string) *DB {
	t := db.t
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		// Debian installs PgBouncer in this directory, which is not on every user's PATH.
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	if err != nil {
		t.Skip("PgBouncer is not installed")
	}

	addr := porttest.Reserve(t)
	host, port, _ := net.SplitHostPort(addr)
	serverHost, serverPort, _ := net.SplitHostPort(db.Addr)
	config := fmt.Sprintf(poolerConfig, serverHost, serverPort, db.Schema, host, port, mode,
		strings.Join(settings, "\n"))

	dir, err := makeDir()
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "users"), []byte(`"relay" "`+Password+`"`+"\n"), 0o644))
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	defer log.Close()

	cmd := exec.Command(program, "config")
	cmd.Dir = dir
	cmd.Stderr = log
	cmd.SysProcAttr = attributes()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})

	pooled := &DB{Addr: addr, Schema: db.Schema, URL: serverURL(addr, "postgres"), t: t}
	for deadline := time.Now().Add(patience); !accepts(pooled.URL); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			text, _ := os.ReadFile(log.Name())
			t.Fatalf("PgBouncer does not start:\n%s", text)
		}
	}
	return pooled
}

// accepts reports whether a server accepts a connection with this URL.
func accepts(url string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	return err == nil && conn.Close(ctx) == nil
}
