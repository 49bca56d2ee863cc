package pgtest

import "syscall"

const crashSignal = syscall.SIGKILL

func attributes() *syscall.SysProcAttr { return nil }

func handOver(string) error { return nil }
