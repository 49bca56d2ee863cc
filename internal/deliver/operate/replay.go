package operate

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// ReplayDead sends dead letters again, and removes their expiry. A message that dedupe has already seen is flagged as a
// replay, so that dedupe lets it through.
//
// If a message's destination no longer takes its topic, the message goes to the destinations that take the topic and
// have never had the message. If there is no such destination, the message stays a dead letter.
//
// A forbidden dead letter is sent only if the selection asks for that reason, or for that one message.
func (o *Operator) ReplayDead(ctx context.Context, s *Snapshot, selection api.Selection) (api.Result, error) {
	recorder := o.recorder(ctx, api.ActionDeadReplay)
	defer recorder.sync()
	forbidden := 0
	result, err := o.run(ctx, s, selection, func(sel *selector, dryRun bool) (int, error) {
		allowed, err := o.asksForForbidden(ctx, sel)
		if err != nil {
			return 0, err
		}
		plan := o.queues.Plan(o.intake.Table())
		stay := 0
		forbidden = 0
		count, err := o.eachParked(ctx, sel, true, func(destination string, batch []parked.Message) (err error) {
			var keyed queue.Change
			var requeue []parked.Message
			var changes history.Batch
			d := s.find(destination)
			staying := 0
			barred := 0
			for i := range batch {
				m := &batch[i]
				if m.Reason == api.Forbidden && !allowed {
					barred++
					continue
				}
				m.Replay = m.Replay || queue.Claimed(m)
				m.Conflict = m.Conflict || m.Reason == api.Conflict
				m.ExpiresIn = 0
				m.Trail.Late = true

				to := plan.Destinations(m)
				if !dryRun {
					recorder.addAt(&changes, m, to)
				}
				switch {
				case len(to) == 0:
					staying++
				case m.Keyed && to[0] == destination && d != nil && d.Dispatcher != nil:
					// Keep a dead letter that blocks its key in the parked store, and retry it from there. It is then
					// sent before the later messages with its key.
					m.Attempts = 0
					keyed.Update(m, parked.Message{State: parked.Behind, Keyed: true})
				default:
					requeue = append(requeue, *m)
				}
			}
			if !dryRun {
				err = o.queues.Queue(destination).Commit(ctx, &keyed)
				if err == nil {
					_, err = o.queues.Requeue(ctx, requeue, func(*parked.Message) routing.Flag { return 0 })
				}
			}
			if err == nil {
				stay += staying
				recorder.write(&changes)
				forbidden += barred
			}
			return err
		})
		count -= stay + forbidden
		if err == nil && stay > 0 && count == 0 {
			const text = "%w: no destination takes the topics of these dead letters, " +
				"or each that does has had them; add one and reload, or discard them"
			err = fmt.Errorf(text, api.ErrConflict)
		}
		return count, stoppedAfter(count, err)
	})
	if forbidden > 0 {
		const text = "This leaves out %s that the sender's invite forbids. " +
			"To deliver such messages anyway, replay with --reason forbidden."
		result.Warning = fmt.Sprintf(text, Messages(uint64(forbidden)))
	}
	return result, err
}

// asksForForbidden reports whether a replay may send forbidden dead letters. An id counts only if one dead letter has
// it, because a site can give its message the id of any other.
func (o *Operator) asksForForbidden(ctx context.Context, sel *selector) (bool, error) {
	if sel.Reason == api.Forbidden || sel.ref != nil {
		return true, nil
	}
	if sel.ID == "" {
		return false, nil
	}
	count, err := o.eachParked(ctx, sel, true, func(string, []parked.Message) error { return nil })
	return count == 1, err
}

// Replay sends delivered and forwarded messages again, if they are still retained. They are flagged as replays, so that
// no dedupe drops them. A filter on the start time also picks a message that was accepted earlier at its origin, but
// arrived here after that time.
func (o *Operator) Replay(ctx context.Context, s *Snapshot, selection api.Selection) (api.Result, error) {
	if selection.State != "" && selection.State != api.Delivered && selection.State != api.Forwarded {
		const text = "%w: only delivered and forwarded messages can be replayed this way; " +
			"dead letters have `relay dead replay`"
		return api.Result{}, fmt.Errorf(text, api.ErrInvalid)
	}
	unpin := o.dir.Pin()
	defer unpin()

	var warning string
	result, err := o.run(ctx, s, selection, func(sel *selector, dryRun bool) (int, error) {
		warning = o.notRetained(ctx, sel)
		count, err := o.replay(ctx, s, *sel, dryRun)
		return count, stoppedAfter(count, err)
	})
	result.Warning = warning
	return result, err
}

func (o *Operator) replay(ctx context.Context, s *Snapshot, sel selector, dryRun bool) (count int, err error) {
	var copies routing.Requeue
	var sent recent
	var changes history.Batch
	recorder := o.recorder(ctx, api.ActionReplay)
	defer recorder.sync()
	gathered := 0
	bytes := 0
	commit := func() error {
		if !copies.Empty() {
			if err := o.dir.Admit(journal.Commit{Entries: copies.Entries()}); err != nil {
				return err
			}
		}
		recorder.write(&changes)
		changes = history.Batch{}
		count += gathered
		copies = routing.Requeue{}
		gathered = 0
		bytes = 0
		return nil
	}

	since := sel.Since.Truncate(time.Millisecond)
	sel.Since = time.Time{}
	for r, err := range o.rows(ctx, s, &sel) {
		if err != nil {
			return count, err
		}
		copied := routing.MetaOf(r.entry).Has(routing.Copied) && sel.ref == nil
		if r.state != api.Delivered && r.state != api.Forwarded {
			continue
		}
		if copied || (r.Time.Before(since) && r.entry.Time.Before(since)) {
			continue
		}
		isNew := sent.add(dedupe.NewClaim(r.ref.destination, r.Envelope, 0, 0))
		if !isNew {
			continue
		}
		gathered++
		if dryRun {
			continue
		}

		m := *r.Envelope
		m.Replay = true
		m.ExpiresIn = 0
		lineage := routing.Lineage{Routed: r.lineage(false).Routed}
		meta := routing.Meta{Flags: routing.Copied | routing.Served}
		copies.Add(&m, lineage, meta, r.ref.destination)
		recorder.add(&changes, r.ref, r.Envelope)
		bytes += len(m.Data) + parked.IndexBytes
		if bytes >= o.dir.MoveBytes() {
			if err := commit(); err != nil {
				return count, err
			}
		}
	}
	err = commit()
	return count, err
}

// notRetained returns a warning if some records in a replay's time range may already have been freed. Otherwise it
// returns "".
func (o *Operator) notRetained(ctx context.Context, sel *selector) string {
	j := o.dir.Messages
	var until time.Time
	if j.First() > 0 {
		until = time.Now()
		for e := range scan(ctx, j, "", 0, j.Head().Position) {
			if e != nil {
				until = e.Time
			}
			break
		}
	}
	for _, s := range j.Segments() {
		// Ignore an error from reading the segment's summary: the replay itself will report it.
		summary, _ := j.Summary(s)
		for name, usage := range summary.Routes {
			if usage.FreedTo > 0 && routing.IsDestination(name) &&
				(sel.picksDestination(name) || sel.picksDestination(routing.SiteRoute(name, sel.Site))) &&
				summary.Latest.After(until) {
				until = summary.Latest
			}
		}
	}
	if sel.ID != "" || sel.ref != nil || until.IsZero() || sel.Since.After(until) {
		return ""
	}
	const text = "Some messages from before %s are no longer retained, and cannot be replayed. " +
		"storage.retain sets how long they are kept."
	return fmt.Sprintf(text, until.UTC().Format(time.RFC3339))
}

// recentCount is the least number of its latest messages that a replay remembers, so that it can skip further copies of
// them.
const recentCount = 50_000

// recent remembers the latest messages of a replay, so that each is sent once. The journal may have several copies of a
// message, from a producer's repeat or an earlier replay. Dedupe would not drop those copies, because replays bypass
// dedupe.
type recent struct{ newer, older map[[3]uint64]struct{} }

// add remembers a message by its claim, and reports whether the message is new.
func (r *recent) add(c dedupe.Claim) bool {
	key := [3]uint64{binary.LittleEndian.Uint64(c.Key[:]), binary.LittleEndian.Uint64(c.Key[8:]), c.Token.Fingerprint}
	_, inNewer := r.newer[key]
	if _, inOlder := r.older[key]; inNewer || inOlder {
		return false
	}
	if len(r.newer)%recentCount == 0 {
		r.older = r.newer
		r.newer = map[[3]uint64]struct{}{}
	}
	r.newer[key] = struct{}{}
	return true
}
