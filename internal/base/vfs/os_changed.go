//go:build unix && !(darwin || freebsd || netbsd)

package vfs

import (
	"io/fs"
	"syscall"
)

// Changed returns when a file's content or attributes last changed, in Unix nanoseconds. Unlike the time of
// modification, no program can set this time back. It is zero for a file that is not on the real filesystem.
func Changed(info fs.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ctim.Nano()
	}
	return 0
}
