package dedupe

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	pollInterval    = time.Second
	refusedInterval = time.Minute // the time between polls after Redis has refused the INFO command
	pollTimeout     = time.Second
)

// evictions tracks how many keys each Redis server has evicted.
type evictions struct {
	losses
	started time.Time
	due     atomic.Int64 // when to poll next, as a duration since started

	mu     sync.Mutex
	counts map[string]uint64 // each Redis server's latest count of evicted keys, by the run_id in its INFO
}

// poll asks each Redis server how many keys it has evicted, if it is time to ask again. It ignores errors, because they
// affect only a statistic.
func (e *evictions) poll(ctx context.Context, client redis.UniversalClient) {
	now := time.Since(e.started)
	due := e.due.Load()
	if int64(now) < due || !e.due.CompareAndSwap(due, int64(now+pollInterval)) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	var err error
	if cluster, ok := client.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
			return e.read(ctx, master)
		})
	} else {
		err = e.read(ctx, client)
	}
	if redis.HasErrorPrefix(err, "NOPERM") || redis.HasErrorPrefix(err, "unknown command") {
		e.due.Store(int64(now + refusedInterval))
	}
}

func (e *evictions) read(ctx context.Context, server redis.Cmdable) error {
	info, err := server.Info(ctx).Result()
	if err != nil {
		return err
	}
	count, err := strconv.ParseUint(infoField(info, "evicted_keys"), 10, 64)
	if err != nil {
		return err
	}
	uptime, err := time.ParseDuration(infoField(info, "uptime_in_seconds") + "s")
	younger := err == nil && uptime+time.Second <= time.Since(e.started)
	e.observe(infoField(info, "run_id"), count, younger)
	return nil
}

// observe takes a Redis server's count of evicted keys, and adds the increase to e.losses. run is the server's run_id.
// The first count from a server may include evictions from before this store was made. So that count is added only if
// younger is true, which means that the server started after the store.
func (e *evictions) observe(run string, count uint64, younger bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.counts == nil {
		e.counts = map[string]uint64{}
	}
	if before, known := e.counts[run]; (known || younger) && count > before {
		e.add(count - before)
	}
	e.counts[run] = count
}

func infoField(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
