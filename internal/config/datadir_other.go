//go:build !linux

package config

// inMemory is false where home directories are always on disk.
func inMemory(string) bool { return false }
