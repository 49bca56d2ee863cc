package vfs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

func TestFreeSpaceIsCountedInFragments(t *testing.T) {
	assert.EqualValues(t, 40<<10, freeBytes(&unix.Statfs_t{Bavail: 10, Bfree: 12, Frsize: 4 << 10, Bsize: 1 << 20}))
}
