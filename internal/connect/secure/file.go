package secure

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"

	"github.com/relay/relay/internal/base/vfs"
)

func readFile(fsys vfs.FS, path string) ([]byte, error) {
	f, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.NewSectionReader(f, 0, maxFileBytes+1))
	if err == nil && len(data) > maxFileBytes {
		err = &fs.PathError{Op: "read", Path: path, Err: errors.New("larger than 64 MiB")}
	}
	if err != nil {
		return nil, err
	}
	return data, nil
}

// A problemLog keeps a repeated operation from logging the same error again and again. It logs an error only if the
// previous attempt did not fail with the same error.
type problemLog struct{ last string }

func (p *problemLog) note(log *slog.Logger, message string, err error) {
	if err == nil {
		p.last = ""
	} else if err.Error() != p.last {
		p.last = err.Error()
		log.Warn(message, "error", err)
	}
}
