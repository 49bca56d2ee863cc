package iolock

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestVirtualTimePassesWhileOthersWait(t *testing.T) {
	for name, lock := range map[string]sync.Locker{"Mutex": new(Mutex), "RWMutex": new(RWMutex)} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			var users sync.WaitGroup
			for range 5 {
				users.Go(func() {
					lock.Lock()
					defer lock.Unlock()
					time.Sleep(time.Second)
				})
			}
			users.Wait()
			assert.Equal(t, 5*time.Second, time.Since(began), name)
		})
	}
}

func TestAWaitingWriterGoesBeforeNewReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m RWMutex
		began := time.Now()
		use := func(lock, unlock func(), want time.Duration) {
			go func() {
				lock()
				defer unlock()
				assert.Equal(t, want, time.Since(began))
				time.Sleep(time.Second)
			}()
			synctest.Wait()
		}
		use(m.RLock, m.RUnlock, 0)
		use(m.RLock, m.RUnlock, 0)
		use(m.Lock, m.Unlock, time.Second)
		use(m.RLock, m.RUnlock, 2*time.Second)
		use(m.Lock, m.Unlock, 3*time.Second)
		use(m.RLock, m.RUnlock, 2*time.Second)
		time.Sleep(time.Minute)
	})
}

func TestAWriterIsAlone(t *testing.T) {
	var m RWMutex
	var readers atomic.Int32
	var users sync.WaitGroup
	writes := 0
	for range 4 {
		users.Go(func() {
			for range 500 {
				m.Lock()
				before := writes
				runtime.Gosched()
				assert.Zero(t, readers.Load())
				writes = before + 1
				m.Unlock()

				m.RLock()
				readers.Add(1)
				runtime.Gosched()
				readers.Add(-1)
				m.RUnlock()
			}
		})
	}
	users.Wait()
	assert.Equal(t, 2000, writes)
}

func TestUnlockingAFreeLockPanics(t *testing.T) {
	assert.Panics(t, new(Mutex).Unlock)
	assert.Panics(t, new(RWMutex).Unlock)
	assert.Panics(t, new(RWMutex).RUnlock)
}

func BenchmarkUncontended(b *testing.B) {
	for name, lock := range map[string]sync.Locker{"iolock": new(Mutex), "sync": new(sync.Mutex)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				lock.Lock()
				lock.Unlock() //nolint:staticcheck // the benchmark measures only the lock
			}
		})
	}
}
