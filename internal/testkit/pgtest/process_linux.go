package pgtest

import "syscall"

// attributes make sure that a server does not outlive a test that panics.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: owner(), Pdeathsig: crashSignal}
}
