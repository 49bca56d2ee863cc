package pgtest

import "syscall"

// attributes returns the process settings for Postgres. They choose its user, and make Linux stop Postgres when the
// test process dies, even by a panic.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: owner(), Pdeathsig: crashSignal}
}
