package redistest

import "syscall"

// Windows has no signals that suspend and resume a process. These values are invalid, so Server.Freeze and Server.Thaw
// fail the test on Windows.
const stopSignal, continueSignal = syscall.Signal(-1), syscall.Signal(-1)
