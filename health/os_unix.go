//go:build unix

package health

import (
	"os/exec"
	"syscall"
)

const errRefused = syscall.ECONNREFUSED

// killChildrenToo gives cmd a process group, and cancels the whole of it.
// Otherwise each timeout of a script would leave its hung child behind.
func killChildrenToo(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
