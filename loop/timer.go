package loop

import (
	"cmp"
	"container/heap"
	"time"
)

// A Timer runs a function on the loop, once or periodically, by the monotonic
// clock. No timer fires after shutdown has begun.
type Timer struct {
	queue  *timerQueue
	name   string
	fn     func()
	due    time.Time
	period time.Duration // the time between firings; zero if the timer fires only once
	serial uint64        // orders timers that share a deadline
	index  int           // position in the queue, or notQueued
}

const notQueued = -1

// After runs fn on the loop once d has passed.
func (l *Loop) After(d time.Duration, name string, fn func()) *Timer {
	t := &Timer{queue: &l.timers, name: name, fn: fn}
	l.timers.add(t, time.Now().Add(max(d, 0)))
	return t
}

// Every runs fn on the loop once every d, which must be positive. If the loop is busy
// and misses some periods, fn is not run extra times for them.
func (l *Loop) Every(d time.Duration, name string, fn func()) *Timer {
	if d <= 0 {
		panic("loop: timer " + name + " needs a positive period")
	}
	t := l.After(d, name, fn)
	t.period = d
	return t
}

// Stop ensures that the timer does not fire again, even if it is already due. It does
// nothing if the timer is nil, is stopped, or has fired for the last time.
func (t *Timer) Stop() {
	if t != nil && t.index != notQueued {
		heap.Remove(t.queue, t.index)
	}
}

// runTimers fires the timers that are due. A timer that is set during this call waits for the next call. Otherwise
// timers that keep setting new timers with zero delay could occupy the loop for ever.
func (l *Loop) runTimers() {
	q := &l.timers
	now := time.Now()
	newest := q.serial
	for q.Len() > 0 {
		t := q.heap[0]
		due := t.due
		if due.After(now) || t.serial > newest {
			return
		}
		heap.Pop(q)
		if t.period > 0 {
			q.add(t, now.Add(t.period-now.Sub(due)%t.period))
		}
		l.runEvent(t.name, due, t.fn)
	}
}

// A timerQueue is a [heap.Interface] with the earliest timer first.
type timerQueue struct {
	heap   []*Timer
	serial uint64
}

func (q *timerQueue) add(t *Timer, due time.Time) {
	q.serial++
	t.due = due
	t.serial = q.serial
	heap.Push(q, t)
}

// next returns the earliest deadline, or the zero time if there is none.
func (q *timerQueue) next() time.Time {
	if q.Len() == 0 {
		return time.Time{}
	}
	return q.heap[0].due
}

func (q *timerQueue) Len() int { return len(q.heap) }

func (q *timerQueue) Less(i, j int) bool {
	a := q.heap[i]
	b := q.heap[j]
	return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.serial, b.serial)) < 0
}

func (q *timerQueue) Swap(i, j int) {
	q.heap[i], q.heap[j] = q.heap[j], q.heap[i]
	q.heap[i].index = i
	q.heap[j].index = j
}

func (q *timerQueue) Push(x any) {
	t := x.(*Timer)
	t.index = len(q.heap)
	q.heap = append(q.heap, t)
}

func (q *timerQueue) Pop() any {
	last := len(q.heap) - 1
	t := q.heap[last]
	q.heap[last] = nil
	q.heap = q.heap[:last]
	t.index = notQueued
	return t
}

// An alarm wakes the loop when the earliest Timer is due. The alarm remembers its deadline, so that a busy loop resets
// the underlying time.Timer only when that deadline changes.
type alarm struct {
	timer *time.Timer
	at    time.Time // when the alarm will wake the loop; zero while it is not set
}

func (a *alarm) set(at time.Time) {
	switch {
	case at.Equal(a.at):
	case at.IsZero():
		a.timer.Stop()
	default:
		a.timer.Reset(time.Until(at))
	}
	a.at = at
}
