package admin

import (
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"
)

// repeatAfter is how long the log leaves out the repeats of a request that only reads. A dashboard makes the same
// request every second.
const repeatAfter = time.Minute

// A requestLog logs who made each admin request that passes between head office and a site. Its zero value is ready to
// use, and it is safe for concurrent use.
type requestLog struct {
	mu    sync.Mutex
	reads map[[4]string]bool // the reads that were logged since the time in the field since
	since time.Time
}

func (l *requestLog) log(logger *slog.Logger, message string, r *http.Request, caller, site string) {
	path := fmt.Sprintf("%.300s", r.URL.Path)
	if !onlyReads(r) || l.isNew([4]string{message, caller, site, path}) {
		logger.Info(message, "by", caller, "site", site, "method", r.Method, "path", path)
	}
}

func (l *requestLog) isNew(read [4]string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.since) >= repeatAfter {
		l.reads = map[[4]string]bool{}
		l.since = time.Now()
	}
	logged := l.reads[read]
	l.reads[read] = true
	return !logged
}
