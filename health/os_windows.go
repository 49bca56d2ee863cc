package health

import (
	"os/exec"

	"golang.org/x/sys/windows"
)

const errRefused = windows.WSAECONNREFUSED

// killChildrenToo does nothing on Windows, where only the program itself is killed.
func killChildrenToo(*exec.Cmd) {}
