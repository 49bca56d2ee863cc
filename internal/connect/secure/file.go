package secure

import "log/slog"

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
