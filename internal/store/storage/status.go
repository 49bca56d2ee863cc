package storage

import (
	"fmt"

	"github.com/relay/relay/internal/api"
)

// Health returns an error if the directory can take no message at all, because it is full or cannot be written.
func (d *Dir) Health() error {
	if short := d.allFull(); short != nil {
		return d.explain(short)
	}
	if err := d.failure.Load(); err != nil {
		return fmt.Errorf("cannot write to the data directory: %w", *err)
	}
	return nil
}

// Status describes the directory.
func (d *Dir) Status() api.Storage {
	s := api.Storage{Bytes: d.size(), MaxBytes: d.Limits().MaxBytes, Full: d.allFull() != nil}
	s.FreeBytes, _ = d.opts.FS.Free(d.opts.Path)
	s.Damaged = d.Damaged()
	if err := d.Health(); err != nil {
		s.Error = err.Error()
	}
	return s
}
