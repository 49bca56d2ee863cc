// Package pgtest runs real PostgreSQL servers, and the pooler PgBouncer, for tests. They listen on loopback, and keep
// their files in a temporary directory. A test is skipped if a program that it needs is not installed.
package pgtest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// Password is the password of the Postgres user "relay", who has every permission.
const Password = "s3cret-word"

const patience = time.Minute

// ErrMissing is the error of Launch on a machine with no PostgreSQL.
var ErrMissing = errors.New("PostgreSQL is not installed")

// A Server is one PostgreSQL server, with its own data directory.
type Server struct {
	Addr string

	bin, dir string
	settings []string
	process  *os.Process
	exited   chan struct{}
}

// Launch creates a data directory and runs a Postgres server on it, at a loopback address. The other arguments are
// Postgres settings, such as "fsync=off". The caller must call Remove on the server.
func Launch(addr string, settings ...string) (*Server, error) {
	return launch(addr, settings, (*Server).initialize)
}

// launch runs a Postgres server. The given function creates the server's data directory.
func launch(addr string, settings []string, makeData func(*Server) error) (s *Server, err error) {
	s = &Server{Addr: addr, settings: settings}
	s.bin, err = findPrograms()
	if err != nil {
		return nil, err
	}
	s.dir, err = makeDir()
	if err != nil {
		return nil, err
	}
	err = makeData(s)
	if err == nil {
		err = s.Up()
	}
	if err != nil {
		s.Remove()
		return nil, err
	}
	return s, nil
}

// makeDir makes a temporary directory that belongs to the user who runs the servers. That user cannot enter a test's
// t.TempDir.
func makeDir() (string, error) {
	dir, err := os.MkdirTemp("", "pgtest")
	if err != nil {
		return "", err
	}
	return dir, handOver(dir)
}

// findPrograms returns the directory of PostgreSQL's programs. It also looks in Debian's directory for them, which
// is not on the PATH.
func findPrograms() (string, error) {
	if path, err := exec.LookPath("initdb"); err == nil {
		path, err = filepath.EvalSymlinks(path) // the PATH may have links to only some of the programs
		return filepath.Dir(path), err
	}
	paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(paths) == 0 {
		return "", ErrMissing
	}
	return filepath.Dir(paths[len(paths)-1]), nil
}

func (s *Server) initialize() error {
	passwordFile := filepath.Join(s.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(Password), 0o644); err != nil {
		return err
	}
	out, err := s.command("initdb", "--pgdata=data", "--username=relay", "--pwfile="+passwordFile,
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w: %s", err, out)
	}
	return nil
}

// copyPrimary creates the data directory of a standby, as a copy of the Postgres server at the given URL.
func (s *Server) copyPrimary(url string) error {
	out, err := s.command("pg_basebackup", "--pgdata=data", "--dbname="+url, "--write-recovery-conf",
		"--checkpoint=fast", "--no-sync", "--no-manifest").CombinedOutput()
	if err != nil {
		return fmt.Errorf("pg_basebackup: %w: %s", err, out)
	}
	return nil
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), args...)
	cmd.Dir = s.dir
	cmd.SysProcAttr = attributes()
	return cmd
}

// Up starts a server that is not running, and waits until it accepts connections.
func (s *Server) Up() error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if !s.running() { // Postgres exits if a process of its previous run is still alive, so try again
			if err := s.spawn(); err != nil {
				return err
			}
		}
		if accepts(s.URL("postgres")) {
			return nil
		}
	}
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return fmt.Errorf("postgres does not start:\n%s", log)
}

func (s *Server) spawn() error {
	host, port, _ := net.SplitHostPort(s.Addr)
	args := []string{"-D", "data", "-h", host, "-p", port, "-k", "", "-c", "dynamic_shared_memory_type=mmap"}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command("postgres", args...)
	exited := make(chan struct{})
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return err
	}
	s.process = cmd.Process
	s.exited = exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	return nil
}

func (s *Server) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.process != nil
	}
}

// Kill stops all of the server's processes at once, as in a crash. At the next call of Up, Postgres must recover from
// its write-ahead log.
func (s *Server) Kill() {
	if s.running() {
		_ = s.process.Signal(crashSignal)
		<-s.exited
	}
}

// Remove ends the server and deletes its files.
func (s *Server) Remove() {
	s.Kill()
	_ = os.RemoveAll(s.dir)
}

// URL returns the URL of a database on this server. The URL already has a query string, so a caller can append
// "&table=NAME".
func (s *Server) URL(database string) string { return serverURL(s.Addr, database) }

func serverURL(addr, database string) string {
	return "postgres://relay:" + Password + "@" + addr + "/" + database + "?sslmode=disable"
}
