package lease

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/loop"
)

// lookAgain holds, for each parked.State, the earliest time for the next search for parked messages. A time is set
// after a search has found no message ready.
type lookAgain [parked.Dead]time.Time

// nextReady returns when to next load parked messages that are in the given state. It returns the zero time if no load
// is planned.
func (f *feed) nextReady(state parked.State) time.Time {
	s := f.dest.Queue.Parked()
	next := s.NextFree
	if state == parked.Retrying {
		next = s.NextRetry
		if !f.dest.Gate.Policy().Enabled && !f.forced {
			return time.Time{}
		}
	}
	if next.IsZero() || s.Count[state] <= uint64(f.core.LoadedCount(state)) || !f.core.HasRoomFor(state) {
		return time.Time{}
	}
	if next.Before(f.lookAgain[state]) {
		return f.lookAgain[state]
	}
	return next
}

func (f *feed) loadParked(t *loop.Task, state parked.State) error {
	if next := f.nextReady(state); next.IsZero() || time.Until(next) > 0 {
		return nil
	}
	loaded := f.core.Loaded()
	limit := parked.Limit{Count: dispatch.ReadCount / 2, Bytes: dispatch.ReadBytes / 2}
	job := func(context.Context) ([]parked.Message, error) {
		return f.dest.Node.Dir.Parked.Ready(f.dest.Name, state, limit, func(ref uint64) bool { return loaded[ref] })
	}
	ready, err := driver.Submit(f.dest.Tasks.Context(), f.dest.Tasks, job).Await(t)
	if err == nil && len(ready) == 0 {
		f.lookAgain[state] = time.Now().Add(driver.LookAgainAfter)
		f.forced = f.forced && state != parked.Retrying
	}
	f.core.AddParked(ready)
	return err
}

// blockedKeys says for each message that was read from the queue whether an earlier message with its key is parked.
func (f *feed) blockedKeys(items []queue.Item) ([]bool, error) {
	if !slices.ContainsFunc(items, func(item queue.Item) bool { return item.Key != "" }) {
		return make([]bool, len(items)), nil
	}
	keys := make([]parked.Key, len(items))
	for i := range items {
		keys[i] = parked.Key{Origin: items[i].Origin, Key: items[i].Key}
	}
	return f.dest.Node.Dir.Parked.BlocksKeys(f.dest.Name, keys)
}

func (f *feed) itemsFrom(from queue.Cursor) queue.Read {
	r := f.dest.NewRead(from)
	r.Form = queue.Items
	r.Bytes = dispatch.ReadBytes
	r.Count = dispatch.ReadCount
	return r
}

func (f *feed) loadQueue(t *loop.Task) error {
	f.dest.Queue.CatchUp()
	from, _ := f.core.ReadFrom()
	from = f.dest.Queue.Ahead(from)
	f.core.SkipTo(from)
	if !f.queueWaits() {
		return nil
	}
	return f.loadBatch(t, f.itemsFrom(from), nil)
}

// loadBatch reads one batch from the queue into the dispatcher's memory. Normally a record must wait if a parked
// message has the same key. leased holds the positions of the exceptions: records that an inbox's worker has already
// fetched.
func (f *feed) loadBatch(t *loop.Task, r queue.Read, leased map[uint64]bool) error {
	var b *queue.Batch
	var blocked []bool
	err := f.dest.Tasks.Do(t, func(ctx context.Context) (err error) {
		b, err = f.dest.Queue.Read(ctx, r)
		if err == nil {
			blocked, err = f.blockedKeys(b.Items)
		}
		return err
	})
	if err == nil {
		err = f.dest.Commit(t, &b.Park)
	}
	if err != nil {
		return err
	}
	for i := range b.Items {
		blocked[i] = blocked[i] && !leased[b.Items[i].At.Position]
	}
	f.core.AddBatch(b, blocked)
	b.Free()
	f.dest.Node.Progressed.Notify()
	return nil
}

// sample gives the dispatcher a few messages from further on in the queue than it has loaded, if it asks for them. The
// dispatcher tries these when the messages in its memory all fail or are blocked.
func (f *feed) sample(t *loop.Task) error {
	queued, _ := f.dest.Queue.Queued()
	f.core.SetBacklog(queued.Count)
	wants, read := f.core.WantsSample(time.Now())
	if !wants {
		return nil
	}
	var items []queue.Item
	var blocked []bool
	var err error
	began := time.Now()
	from, _ := f.core.ReadFrom()
	if read {
		r := f.itemsFrom(from)
		sampler := &f.sampler
		err = f.dest.Tasks.Do(t, func(ctx context.Context) (err error) {
			items, err = sampler.Sample(ctx, f.dest.Queue, r, queued.Count)
			if err == nil {
				blocked, err = f.blockedKeys(items)
			}
			return err
		})
	}
	if err != nil {
		f.core.AddSample(nil, nil, 0, time.Now())
		return err
	}
	f.core.AddSample(items, blocked, time.Since(began), time.Now())
	return nil
}
