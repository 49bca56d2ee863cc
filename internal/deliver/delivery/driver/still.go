package driver

import (
	"time"

	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/loop"
)

// stillPoll is how often WhileStill wakes the tasks that it waits for. A task that was busy misses the first call.
const stillPoll = 5 * time.Millisecond

// A Yielder is a driver that keeps queued messages in memory, or has sends under way.
type Yielder interface {
	// Yield is called between two Steps, before messages are taken out of the driver's queue. The driver must start no
	// send until its next Step, and must then check what it has in memory. Yield returns the messages that must stay.
	Yield(*loop.Task) operate.UnderWay
}

// A stillness lets one task change a destination's backlog, while the tasks that normally change it wait between two
// of their steps. Unlike a halt, it cancels no send and no health check, and closes no stream. A destination and its
// sites share one stillness.
type stillness struct {
	wanted  bool
	working map[*Tasks]int // how many tasks may be changing the backlog now, for the destination and each of its sites
	changed loop.Signal    // fires when a task stops working
	ended   loop.Signal    // fires when wanted becomes false
}

func (s *stillness) join(ts *Tasks) {
	if s.working == nil {
		s.working = map[*Tasks]int{}
	}
	s.working[ts]++
}

func (s *stillness) leave(ts *Tasks) {
	s.working[ts]--
	if s.working[ts] == 0 {
		delete(s.working, ts)
	}
	s.changed.Notify()
}

// wait returns once no stillness is wanted.
func (s *stillness) wait(t *loop.Task, ts *Tasks) error {
	s.leave(ts)
	defer s.join(ts)
	for s.wanted {
		if err := s.ended.Wait(t, 0); err != nil {
			return err
		}
	}
	return nil
}

// Work is like Tasks.Repeat, for a task that changes the destination's backlog. The task waits during WhileStill.
func (d *Destination) Work(name string, step func(*loop.Task) error) { d.work(name, step, nil, nil) }

// work is like Work. The task calls yielder before it waits, and finish at its end. Both may be nil.
func (d *Destination) work(name string, step func(*loop.Task) error, yielder Yielder, finish func(*loop.Task)) {
	s := &d.Owner.still
	giveWay := func(t *loop.Task) error {
		if !s.wanted {
			return nil
		}
		if yielder != nil {
			d.underWay = yielder.Yield(t)
			defer func() { d.underWay = operate.UnderWay{} }()
		}
		return s.wait(t, d.Tasks)
	}

	s.join(d.Tasks)
	stepOrGiveWay := func(t *loop.Task) error {
		if s.wanted {
			return giveWay(t)
		}
		return step(t)
	}
	d.Tasks.Repeat(name, stepOrGiveWay, func(t *loop.Task) {
		defer s.leave(d.Tasks)
		_ = giveWay(t) // It fails only if the loop is stopping, and finish allows for that.
		if finish != nil {
			finish(t)
		}
	})
}

// WhileStill calls do while no other task changes the backlog of the destination or of its sites. It does not call do
// if the destination is halted first. Only one task may use WhileStill, and it must pause between two calls, so that
// the other tasks can work.
func (d *Destination) WhileStill(t *loop.Task, do func() error) error {
	s := &d.still
	s.wanted = true
	defer func() {
		s.wanted = false
		s.ended.Notify()
	}()
	for len(s.working) > 0 && !d.Tasks.Halting() {
		for ts := range s.working {
			ts.interrupt()
		}
		if err := s.changed.Wait(t, stillPoll); err != nil {
			return err
		}
	}
	if d.Tasks.Halting() {
		return nil
	}
	return do()
}
