// Package iolock has the locks that may be held during I/O, on a disk or a network.
//
// Under testing/synctest, the clock stands still while any goroutine waits for a [sync.Mutex]. If the mutex's owner is
// in an fsync that takes virtual time, the test hangs. The locks in this package wait on a [sync.Cond], which lets the
// clock move. If no goroutine is waiting, locking and unlocking each cost one atomic addition, as in package sync.
package iolock

import (
	"sync"
	"sync/atomic"
)

// A Mutex is like [sync.Mutex]. Its zero value is unlocked.
type Mutex struct {
	users atomic.Int32 // how many goroutines hold the lock or wait for it
	turn  semaphore
}

// Lock waits until m is free, and takes it.
func (m *Mutex) Lock() {
	if m.users.Add(1) > 1 {
		m.turn.wait()
	}
}

// Unlock frees m. It panics if m is not locked.
func (m *Mutex) Unlock() {
	if waiters := m.users.Add(-1); waiters != 0 {
		m.passOn(waiters)
	}
}

func (m *Mutex) passOn(waiters int32) {
	if waiters < 0 {
		panic("iolock: Unlock of an unlocked Mutex")
	}
	m.turn.admit(1)
}

// An RWMutex is like [sync.RWMutex]: a writer that waits keeps new readers out. Its zero value is unlocked.
type RWMutex struct {
	writers Mutex

	// readers counts the goroutines that hold or wait for a read lock. A writer
	// subtracts writerBias, so the count is negative while a writer holds or waits for
	// the lock.
	readers atomic.Int32
	leaving atomic.Int32 // how many readers must still unlock before the waiting writer gets the lock

	readTurn  semaphore
	writeTurn semaphore
}

// writerBias is larger than any possible number of readers.
const writerBias = 1 << 30

// RLock waits until no writer has m or waits for it, and takes m for reading.
func (m *RWMutex) RLock() {
	if m.readers.Add(1) < 0 {
		m.readTurn.wait()
	}
}

// RUnlock undoes one RLock.
func (m *RWMutex) RUnlock() {
	if readers := m.readers.Add(-1); readers < 0 {
		m.leave(readers)
	}
}

// leave is called when a reader unlocks while a writer is waiting. If no other reader still holds the lock, leave wakes
// the writer.
func (m *RWMutex) leave(readers int32) {
	if readers == -1 || readers == -1-writerBias {
		panic("iolock: RUnlock of an RWMutex that has no reader")
	}
	if m.leaving.Add(-1) == 0 {
		m.writeTurn.admit(1)
	}
}

// Lock waits until m has no reader and no other writer, and takes it for writing.
func (m *RWMutex) Lock() {
	m.writers.Lock()
	reading := m.readers.Add(-writerBias) + writerBias
	if m.leaving.Add(reading) > 0 {
		m.writeTurn.wait()
	}
}

// Unlock releases the write lock. Readers that are waiting get the lock before the next writer does.
func (m *RWMutex) Unlock() {
	waiting := m.readers.Add(writerBias)
	if waiting >= writerBias {
		panic("iolock: Unlock of an RWMutex that has no writer")
	}
	m.readTurn.admit(int(waiting))
	m.writers.Unlock()
}

// A semaphore is a queue of waiting goroutines. Each call of wait blocks until it gets a permit, and admit(n) adds n
// permits. Goroutines get permits in the order in which they called wait.
type semaphore struct {
	mu       sync.Mutex
	changed  sync.Cond
	arrived  uint64
	admitted uint64
}

func (s *semaphore) wait() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed.L == nil {
		s.changed.L = &s.mu
	}
	s.arrived++
	for ticket := s.arrived; ticket > s.admitted; {
		s.changed.Wait()
	}
}

func (s *semaphore) admit(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.admitted += uint64(n)
	s.changed.Broadcast()
}
