package lease

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/loop"
)

// restore reactivates the leases that were saved when the inbox last closed. It loads their messages into memory again.
// It ignores the usual limits on memory, because all these messages were in memory before. It is safe to call again
// after an error or an interruption.
func (in *inboxDriver) restore(t *loop.Task) error {
	if err := in.restoreParked(t); err != nil {
		return err
	}
	var readTo, needed uint64
	leased := map[uint64]bool{}
	for _, s := range in.toRestore {
		if s.Ref != 0 {
			continue
		}
		leased[s.Position] = s.Leased
		needed = max(needed, s.Position+1)
		if !s.Sampled {
			readTo = max(readTo, s.Position+1)
		}
	}
	// Dedupe is checking some of the saved records again, so they cannot be read yet.
	if in.dest.Readable() < min(needed, in.dest.Node.Head.Position) {
		return in.dest.Tasks.Wait(t, driver.RereadEvery)
	}
	for {
		from, _ := in.core.ReadFrom()
		r := in.readAsBefore(from, readTo)
		if from.Position >= r.To {
			break
		}
		if err := in.feed.loadBatch(t, r, leased); err != nil {
			return err
		}
	}
	if err := in.restoreSamples(t); err != nil {
		return err
	}
	in.core.Restore(in.toRestore, time.Now())
	in.toRestore = nil
	return nil
}

// readAsBefore returns a read request that also includes expired messages, and messages whose topic the inbox no longer
// takes. A worker may still hold a lease on such a message. If no worker does, the dispatcher parks the message.
func (in *inboxDriver) readAsBefore(from queue.Cursor, to uint64) queue.Read {
	r := in.feed.itemsFrom(from)
	r.To = min(r.To, to)
	r.Expired = true
	r.Table = routing.Table{{Destination: in.dest.Name, Topics: []string{"*"}, Sink: true}}
	return r
}

func (in *inboxDriver) restoreParked(t *loop.Task) error {
	var homes []routing.Location
	wanted := map[uint64]bool{}
	for _, s := range in.toRestore {
		if s.Ref != 0 && !in.core.IsLoaded(s.Ref) {
			homes = append(homes, s.Home)
			wanted[s.Ref] = true
		}
	}
	found, err := in.findParked(t, homes)
	in.core.AddParked(slices.DeleteFunc(found, func(m parked.Message) bool { return !wanted[m.Ref] }))
	return err
}

// restoreSamples loads, one by one, the saved records that were leased as samples. A sample is a record from further on
// in the queue than the dispatcher had read.
func (in *inboxDriver) restoreSamples(t *loop.Task) error {
	var reads []queue.Read
	for _, s := range in.toRestore {
		if s.Sampled {
			from := queue.Cursor{Place: journal.Place{Position: s.Position}}
			reads = append(reads, in.readAsBefore(from, s.Position+1))
		}
	}
	if len(reads) == 0 {
		return nil
	}
	var items []queue.Item
	err := in.dest.Tasks.Do(t, func(ctx context.Context) error {
		for _, r := range reads {
			b, err := in.dest.Queue.Read(ctx, r)
			if err != nil {
				return err
			}
			for _, item := range b.Items {
				// Copy the message. Otherwise it would keep its whole journal block in memory.
				item.Envelope = item.Clone()
				items = append(items, item)
			}
			b.Free()
		}
		return nil
	})
	if err == nil {
		in.core.AddSample(items, make([]bool, len(items)), 0, time.Now())
	}
	return err
}
