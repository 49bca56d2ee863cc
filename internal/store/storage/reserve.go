package storage

import (
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// reserveFile is the name of a file of zeros that only reserves disk space. It is deleted when the volume is full. That
// gives the journal enough space to rewrite a segment, and so to free more space.
const reserveFile = "reserve"

func (d *Dir) reserveBytes() int64 { return min(max(d.Limits().MaxBytes/64, 16<<10), 1<<20) }

// volumeFull reports whether the volume has so little free space that a write may have failed for that reason.
func (d *Dir) volumeFull() bool {
	free, err := d.opts.FS.Free(d.opts.Path)
	return err == nil && free < d.reserveBytes()
}

func (d *Dir) keepReserve() {
	if d.reserved.Load() {
		return
	}
	name := d.path(reserveFile)
	_, err := d.opts.FS.Stat(name)
	if free, _ := d.opts.FS.Free(d.opts.Path); err != nil && free >= 2*d.reserveBytes() {
		err = vfs.WriteFile(d.opts.FS, name, make([]byte, d.reserveBytes()))
	}
	d.reserved.Store(err == nil)
}

func (d *Dir) spendReserve() {
	existed := d.reserved.Swap(false)
	if existed {
		_ = d.opts.FS.Remove(d.path(reserveFile))
	}
}

// failed records a failed write, and frees some space by deleting the file of zeros that reserves disk space. It
// deletes the file after any error, because systems report a full disk or quota with many different errors.
func (d *Dir) failed(err error) {
	earlier := d.failure.Swap(&err)
	if earlier == nil {
		d.opts.Logger.Error("cannot write to the data directory", "error", err)
	}
	d.spendReserve()
}

// recoverWrites tests whether the directory works again after a failed write. If writes work, it makes sure that the
// file of reserved disk space exists.
func (d *Dir) recoverWrites() {
	if failure := d.failure.Load(); failure != nil {
		probe := journal.Commit{Notes: journal.Notes{notekey.Probe: nil}}
		if err := d.Messages.Append(probe); err != nil {
			return
		}
		cleared := d.failure.CompareAndSwap(failure, nil)
		if !cleared { // Another write has failed since the test write began.
			return
		}
		d.opts.Logger.Info("the data directory can be written again")
	}
	d.keepReserve()
}
