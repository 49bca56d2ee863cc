package intake

import (
	"sync"

	"github.com/relay/relay/internal/base/iolock"
)

// laneLocks let one batch of each lane in at a time. A lane takes memory only while a batch of it is here.
type laneLocks struct {
	mu   sync.Mutex
	held map[uint64]*laneLock
}

type laneLock struct {
	iolock.Mutex
	users int // that hold it or wait for it, under laneLocks.mu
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
