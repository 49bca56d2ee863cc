package operate

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// ReplayDead sends dead letters again, without their expiry. Those that dedupe has seen are flagged
// so that it lets them through. One whose destination no longer takes it goes to those that do and
// have never had it, or stays if there are none.
func (o *Operator) ReplayDead(ctx context.Context, s *Snapshot, selection api.Selection) (api.Result, error) {
	return o.run(ctx, s, selection, func(sel *selector, dryRun bool) (int, error) {
		plan := o.queues.Plan(o.intake.Table())
		stay := 0
		count, err := o.eachParked(ctx, sel, true, func(destination string, batch []parked.Message) (err error) {
			var keyed queue.Change
			var requeue []parked.Message
			d := s.find(destination)
			staying := 0
			for i := range batch {
				m := &batch[i]
				m.Replay = m.Replay || queue.Claimed(m)
				m.Conflict = m.Conflict || m.Reason == api.Conflict
				m.ExpiresIn = 0
				m.Late = true
				switch to := plan.Destinations(m); {
				case len(to) == 0:
					staying++
				case m.Keyed && to[0] == destination && d != nil && d.Dispatcher != nil: // it keeps its place ahead of its key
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
			}
			return err
		})
		count -= stay
		if err == nil && stay > 0 && count == 0 {
			err = fmt.Errorf(
				"%w: no destination takes the topics of these dead letters, or each that does has had them; add one and reload, or discard them",
				api.ErrConflict,
			)
		}
		return count, stoppedAfter(count, err)
	})
}

// Replay sends delivered and forwarded messages that are still retained again, flagged so that no dedupe drops
// them. Since picks those that arrived here after it too, whenever their origin accepted them.
func (o *Operator) Replay(ctx context.Context, s *Snapshot, selection api.Selection) (api.Result, error) {
	if selection.State != "" && selection.State != api.Delivered && selection.State != api.Forwarded {
		return api.Result{}, fmt.Errorf(
			"%w: only delivered and forwarded messages can be replayed this way; dead letters have `relay dead replay`",
			api.ErrInvalid,
		)
	}
	defer o.dir.Pin()()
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
	gathered := 0
	bytes := 0
	commit := func() error {
		if !copies.Empty() {
			if err := o.dir.Admit(journal.Commit{Entries: copies.Entries()}); err != nil {
				return err
			}
		}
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
		if copied || (r.Time.Before(since) && r.entry.Time.Before(since)) ||
			!sent.add(dedupe.NewClaim(r.ref.destination, r.Envelope, 0, 0)) {
			continue
		}
		gathered++
		if dryRun {
			continue
		}
		m := *r.Envelope
		m.Replay = true
		m.ExpiresIn = 0
		copies.Add(
			&m,
			routing.Lineage{Routed: r.lineage(false).Routed},
			routing.Meta{Flags: routing.Copied | routing.Served},
			r.ref.destination,
		)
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

// notRetained returns a warning if records that a replay's times cover may have been freed.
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
		summary, _ := j.Summary(s) // the replay reports an error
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
	return "Some messages from before " + until.UTC().
		Format(time.RFC3339) +
		" are no longer retained, and cannot be replayed. storage.retain sets how long they are kept."
}

// recentCount is how many messages back, at least, a replay knows a repeat.
const recentCount = 50_000

// recent is the latest messages of a replay. The journal may hold a message several times, from a
// producer's repeat or an earlier replay, and no dedupe would drop the copies.
type recent struct{ newer, older map[[3]uint64]struct{} }

// add reports whether a claim is new.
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
