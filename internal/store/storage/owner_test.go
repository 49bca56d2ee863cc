//go:build unix

package storage

import (
	"io/fs"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/base/vfs"
)

// owners is a filesystem that only knows which user owns each of its paths.
type owners struct {
	vfs.FS
	of map[string]uint32
}

type owned struct {
	fs.FileInfo
	user uint32
}

func (o owned) Sys() any { return &syscall.Stat_t{Uid: o.user} }

func (o owners) Stat(path string) (fs.FileInfo, error) {
	if user, ok := o.of[path]; ok {
		return owned{user: user}, nil
	}
	return nil, fs.ErrNotExist
}

func TestRootMakesNoFileInAnotherUsersDirectory(t *testing.T) {
	check := func(user int, readOnly bool, of map[string]uint32) error {
		d := &Dir{opts: Options{FS: owners{of: of}, Path: "/d", ReadOnly: readOnly}}
		return d.checkOwner(user)
	}
	service := map[string]uint32{"/d": 998, "/d/messages": 998, "/d/lock": 998}
	assert.ErrorContains(t, check(0, false, service), "sudo -u '#998'")
	assert.Error(t, check(0, false, map[string]uint32{"/d": 998}), "before the service's first start")
	assert.NoError(t, check(0, true, service))
	assert.NoError(t, check(998, false, service))
	assert.NoError(t, check(0, false, map[string]uint32{"/d": 998, "/d/messages": 0}), "root has always run here")
}
