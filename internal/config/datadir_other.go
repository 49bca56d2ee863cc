//go:build !linux

package config

// inMemory reports whether a directory is on a filesystem that is held in memory. On systems other than Linux it always
// returns false, because a home directory there is on disk.
func inMemory(string) bool { return false }
