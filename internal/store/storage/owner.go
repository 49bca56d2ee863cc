package storage

import (
	"fmt"

	"github.com/relay/relay/internal/base/vfs"
)

// checkOwner refuses to let root use the data directory of another user. Root's new files would lock that user out.
// user is the id under which relay runs.
//
// The folder of messages counts if it exists, because root may always have run in a volume that another user made.
func (d *Dir) checkOwner(user int) error {
	if _, err := d.opts.FS.Stat(d.path("lock")); err == nil && d.opts.ReadOnly {
		return nil // No file will be made.
	}
	info, err := d.opts.FS.Stat(d.path("messages"))
	if err != nil {
		info, err = d.opts.FS.Stat(d.opts.Path)
	}
	if err != nil || user != 0 || vfs.Owner(info) == 0 {
		return nil //nolint:nilerr // the next step reports a directory that cannot be read
	}
	const text = "it belongs to user %d, who could not read the files that root makes: " +
		"run relay as that user, as with sudo -u '#%[1]d', or give the directory to root"
	return fmt.Errorf(text, vfs.Owner(info))
}
