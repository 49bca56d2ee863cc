package source

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/store/tickets"
)

// lastDeleteTime is how long a Runner that is stopping tries to delete the items of the last settled messages. If they
// stay, the next relay sends them again.
const lastDeleteTime = 750 * time.Millisecond

// Options configure a Runner. All are required.
type Options struct {
	Storer
	Kind, Target string // shown in status
	Source       Source
	Poll         time.Duration // how long to wait when the source has no new item
	RetryEvery   time.Duration // how long to wait after a failure, or while another relay has the lock
	Timeout      time.Duration // how long delivery may be held back while the source does not answer

	Dir      *storage.Dir
	Delivery Delivery
	Logger   *slog.Logger
}

// A Runner moves the items of one Source through the node.
//
// Invariants:
//   - An item is deleted only when its message is settled, and only if the item has not changed since it was read.
//   - Items that share a destination are stored in the source's order. An item that appears late is stored before any
//     item that appears after it.
//   - The node keeps no undelivered copy of an item once it knows that the item is gone, or that another relay has the
//     lock.
//
// A Runner has two goroutines. A reader finds and stores new items, and a settler deletes them. They share the source's
// book of tickets, which says which message was made from which item.
type Runner struct {
	opts    Options
	book    *tickets.Book
	settler *settler
	status  status

	release    func()      // ends the hold that HoldBack began; it does nothing if that hold has ended
	failedDrop *failedDrop // nil unless the last drop of copies failed
}

// New returns a Runner that does nothing until Run. No other Runner with the same name may be running.
func New(opts Options) *Runner {
	r := &Runner{opts: opts, book: opts.Dir.Tickets.Book(opts.Name), release: func() {}}
	r.status.name = opts.Name
	r.status.log = opts.Logger
	r.settler = newSettler(opts.Source, r.book, opts.Dir.Receipts)
	return r
}

// Run reads and deletes items until ctx ends, and then closes the source. It may be called once.
func (r *Runner) Run(ctx context.Context) {
	defer r.opts.Source.Close()
	defer r.settler.watcher.Watch(0)
	defer r.release()
	defer r.forgetFailedDrop()
	r.book.Resume(r.mark())
	r.settler.follow(envelope.Run{First: r.book.First(), End: r.mark()})

	var settling sync.WaitGroup
	settling.Go(func() { r.settler.run(ctx, r.opts.RetryEvery, r.status.deleting) })
	// A crash during a drop can leave copies of messages that already count as missing. If dropping them fails, read
	// tries again.
	_ = r.dropCopies(ctx, positionsWith(r.states(r.book.Open()), envelope.State.Missing))
	for {
		err := r.read(ctx)
		if ctx.Err() != nil {
			break
		}
		r.opts.Source.Unlock()
		r.status.notReading(err)
		sleep(ctx, r.opts.RetryEvery)
	}
	settling.Wait()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastDeleteTime)
	defer cancel()
	r.settler.upkeep()
	_, _ = r.settler.settle(last)
}

// read takes the source's lock, and stores new items until ctx ends or something fails.
func (r *Runner) read(ctx context.Context) error {
	if err := r.finishDrop(ctx); err != nil {
		return err
	}
	err := r.opts.Source.Lock(ctx)
	if errors.Is(err, ErrStandby) {
		return r.standBy(ctx)
	}
	if err != nil {
		return err
	}

	rd := newReader(r)
	if err := rd.verify(ctx); err != nil {
		return err
	}
	r.release()
	_ = r.book.Renew() // Files that it could not delete are deleted at the next start.
	return rd.run(ctx)
}

// mark returns the position after the last message that has been stored on the book's lane.
func (r *Runner) mark() uint64 { return r.opts.Dir.Receipts.Mark(r.book.Lane()).Position }

// sleep waits for the given time, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
