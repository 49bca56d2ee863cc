package config

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

// inMemory reports whether dir, which need not exist yet, would be on tmpfs or ramfs.
func inMemory(dir string) bool {
	var fs unix.Statfs_t
	for unix.Statfs(dir, &fs) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	kind := uint32(fs.Type)
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
}
