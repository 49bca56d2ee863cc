package vfs

import "golang.org/x/sys/windows"

// SyncDir implements FS. NTFS logs changes of name, and has no call to sync a directory.
func (OS) SyncDir(string) error { return nil }

// Free implements FS.
func (OS) Free(dir string) (int64, error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, err
	}
	var free uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	return int64(free), err
}

// Hold implements File. Windows has only locks that would keep readers out too.
func (osFile) Hold(bool) {}
