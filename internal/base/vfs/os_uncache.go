//go:build !linux

package vfs

// Uncache does nothing on this system.
func (osFile) Uncache() {}
