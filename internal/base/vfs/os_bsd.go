//go:build unix && !linux

package vfs

import "golang.org/x/sys/unix"

// freeBytes counts in Bsize, which on macOS and the BSDs is the unit of allocation.
func freeBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bavail) * int64(stat.Bsize) }
