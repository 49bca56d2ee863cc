package intake

import (
	"sync"

	"github.com/relay/relay/internal/base/iolock"
)

// laneLocks let only one batch of each lane be received at a time. A lane's lock takes memory only while some batch
// holds the lock or waits for it.
type laneLocks struct {
	mu   sync.Mutex
	held map[uint64]*laneLock
}

type laneLock struct {
	iolock.Mutex
	users int // how many batches hold the lock or wait for it; guarded by laneLocks.mu
}

func (ls *laneLocks) lock(lane uint64) (unlock func()) {
	ls.mu.Lock()
	if ls.held == nil {
		ls.held = map[uint64]*laneLock{}
	}
	l := ls.held[lane]
	if l == nil {
		l = &laneLock{}
		ls.held[lane] = l
	}
	l.users++
	ls.mu.Unlock()

	l.Lock()
	return func() {
		l.Unlock()
		ls.mu.Lock()
		defer ls.mu.Unlock()
		l.users--
		if l.users == 0 {
			delete(ls.held, lane)
		}
	}
}
