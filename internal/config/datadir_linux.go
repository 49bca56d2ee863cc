package config

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

// inMemory reports whether a directory is on a filesystem that is held in memory: tmpfs or ramfs. The directory need
// not exist yet.
func inMemory(dir string) bool {
	var fs unix.Statfs_t
	for unix.Statfs(dir, &fs) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	kind := uint32(fs.Type)
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
}
