//go:build unix

package health

import (
	"os/exec"
	"syscall"
)

const errRefused = syscall.ECONNREFUSED

// killChildrenToo puts cmd in its own process group, and makes cancellation kill that whole group. Otherwise a script
// that times out would be killed, but its hung child process would keep running.
func killChildrenToo(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
