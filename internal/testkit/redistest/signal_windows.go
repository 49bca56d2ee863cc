package redistest

import "syscall"

// Windows has no such signals, so Freeze and Thaw fail the test there.
const stopSignal, continueSignal = syscall.Signal(-1), syscall.Signal(-1)
