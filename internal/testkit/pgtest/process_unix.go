//go:build unix

package pgtest

import (
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// crashSignal makes Postgres stop at once, as in a crash. SIGKILL is not used because it would leave Postgres's child
// processes running.
const crashSignal = syscall.SIGQUIT

// owner returns the user to run Postgres as, or nil for the current user. It picks another user only if the tests run
// as root, because Postgres refuses to run as root.
func owner() *syscall.Credential {
	if os.Getuid() != 0 {
		return nil
	}
	const nobody = 65534
	uid := nobody
	gid := nobody
	if u, err := user.Lookup("postgres"); err == nil {
		uid, _ = strconv.Atoi(u.Uid)
		gid, _ = strconv.Atoi(u.Gid)
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func handOver(dir string) error {
	if o := owner(); o != nil {
		return os.Chown(dir, int(o.Uid), int(o.Gid))
	}
	return nil
}
