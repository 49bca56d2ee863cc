//go:build unix && !linux

package vfs

import "golang.org/x/sys/unix"

// freeBytes returns the free space of a volume. On macOS and the BSDs, free blocks are
// counted in units of Bsize.
func freeBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bavail) * int64(stat.Bsize) }
