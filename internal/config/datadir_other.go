//go:build !linux

package config

// inMemory is always false here, because on systems other than Linux a home directory is on disk.
func inMemory(string) bool { return false }
