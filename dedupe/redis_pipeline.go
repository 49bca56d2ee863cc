package dedupe

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// regrowAfter is how long the limit on the length of Redis pipelines stays reduced before the limit is doubled again.
const regrowAfter = time.Minute

// A pipelineLimit adapts the length of pipelines to what the server, and any proxy in front of it, will accept.
type pipelineLimit struct {
	mu       sync.Mutex
	halvings int // how many times the limit has been halved, starting from slabClaims commands
	changed  time.Time
}

// each splits n items into consecutive parts that fit in one Redis pipeline, and calls run on each part. If a part
// fails, its first item is tried alone. If that succeeds, the part was too long, and later parts are half as long. Any
// other failure is returned. run must be safe to repeat.
func (l *pipelineLimit) each(ctx context.Context, n int, run func(start, end int) error) error {
	for start := 0; start < n; {
		end := min(start+l.length(), n)
		if err := run(start, end); err != nil {
			if end == start+1 || ctx.Err() != nil || run(start, start+1) != nil {
				return err
			}
			l.halve()
			end = start + 1
		}
		start = end
	}
	return nil
}

func (l *pipelineLimit) length() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.halvings > 0 && time.Since(l.changed) >= regrowAfter {
		l.halvings--
		l.changed = time.Now()
	}
	return slabClaims >> l.halvings
}

func (l *pipelineLimit) halve() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slabClaims>>l.halvings > 1 {
		l.halvings++
		l.changed = time.Now()
	}
}

// execute runs a Redis pipeline and returns its first error. A missing key (redis.Nil) does not count as an error.
// pipe.Exec returns only the first error, which may be redis.Nil, so execute checks every command.
func execute(ctx context.Context, pipe redis.Pipeliner) error {
	commands, err := pipe.Exec(ctx)
	if failed(err) {
		return err
	}
	for _, command := range commands {
		if err := command.Err(); failed(err) {
			return err
		}
	}
	return nil
}

func failed(err error) bool {
	return err != nil && !errors.Is(err, redis.Nil)
}
