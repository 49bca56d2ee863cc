package delivery

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/positions"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/internal/wire"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/retry"
)

const (
	judgedNote = "judged" // the judge's position and the count of duplicates, as uvarints

	judgeBatch      = 4096
	judgeBatchBytes = 8 << 20
	judgeTimeout    = 10 * time.Second
)

// The judge is dedupe's cursor. It claims ids only for records that are synced, and syncs its
// verdicts with its position before any sink sees them. Verdicts other than Deliver are sets of
// positions in the journal's notes.
type judge struct {
	engine                         *Engine
	duplicate, conflict, contested positions.Set

	judgement
	wake    loop.Signal
	failure error
	oldest  time.Time // when the first record that it has failed to judge was accepted
	asked   time.Time // when the present hearing began; zero if there is none
}

// A judgement is how far the judge has come.
type judgement struct {
	place      journal.Place
	duplicates uint64
}

func newJudge(e *Engine) *judge {
	set := func(name string) positions.Set { return positions.Set{Journal: e.journal, Prefix: name + "/"} }
	r := wire.Reader{Rest: e.journal.Note(judgedNote)}
	return &judge{
		engine: e, duplicate: set("duplicate"), conflict: set("conflict"), contested: set("contested"),
		judgement: judgement{journal.Place{Position: r.Uint()}, r.Uint()},
	}
}

// sinks returns the names of the node's sinks, and the position of the one furthest behind.
func (j *judge) sinks() (names []string, behind uint64) {
	behind = j.engine.head.Position
	for _, d := range j.engine.destinations {
		if d.spec.isSink() {
			names, behind = append(names, d.name), min(behind, d.cursor.place.Position)
		}
	}
	return names, behind
}

func (j *judge) run(t *loop.Task) {
	e, failures := j.engine, 0
	backoff := retry.Policy{Initial: 50 * time.Millisecond, Max: time.Second, Jitter: 0.2}
	for t.Context().Err() == nil {
		sinks, behind := j.sinks()
		if j.place.Position < behind {
			j.place = journal.Place{Position: behind}
		}
		if j.place.Position >= e.head.Position {
			j.report(nil)
			_ = j.wake.Wait(t, 0)
			continue
		}

		h := &hearing{judge: j, sinks: sinks, judgement: j.judgement, to: e.head.Position}
		j.asked = time.Now()
		err := e.chore(t, h.hold)
		j.asked = time.Time{}
		if t.Context().Err() != nil {
			return
		}
		if j.report(err); err != nil {
			failures++
			j.oldest = h.oldest
			_ = t.Sleep(backoff.Delay(failures, 0))
			continue
		}
		j.judgement, failures = h.judgement, 0
		e.wakeAll()
	}
}

func (j *judge) report(err error) {
	if err != nil && j.failure == nil {
		j.engine.Logger.Warn("dedupe is failing, so sinks wait", "error", err)
	} else if err == nil && j.failure != nil {
		j.engine.Logger.Info("dedupe works again")
	}
	j.failure = err
}

// A hearing judges one batch of records, off the loop.
type hearing struct {
	judge *judge
	sinks []string
	to    uint64
	judgement
	oldest time.Time
}

func (h *hearing) hold(ctx context.Context) error {
	j := h.judge
	claims, err := h.gather()
	if err != nil {
		return err
	}
	verdicts, err := j.ask(ctx, claims)
	if err != nil {
		return err
	}
	withheld := map[dedupe.Verdict][]uint64{}
	for i, verdict := range verdicts {
		if verdict != dedupe.Deliver {
			withheld[verdict] = append(withheld[verdict], claims[i].Token.Position)
		}
	}
	h.duplicates += uint64(len(withheld[dedupe.Duplicate]))
	notes := journal.Notes{judgedNote: wire.Uints(nil, h.place.Position, h.duplicates)}
	j.duplicate.Add(notes, withheld[dedupe.Duplicate])
	j.conflict.Add(notes, withheld[dedupe.Conflict])
	j.contested.Add(notes, withheld[dedupe.Contested])
	return j.engine.journal.Append(journal.Commit{Notes: notes, Lazy: len(claims) == 0})
}

// gather returns the claims of the next records that are new and are for some sink.
func (h *hearing) gather() ([]dedupe.Claim, error) {
	engine := h.judge.engine
	claims := make([]dedupe.Claim, 0, min(h.to-h.place.Position, judgeBatch+256))
	var envelopes []envelope.Envelope
	var routes []*journal.Route
	size := 0
	for e, err := range engine.journal.Scan(h.place, h.to) {
		if err != nil {
			return nil, err
		}
		if len(claims) >= judgeBatch || size >= judgeBatchBytes {
			return claims, nil
		}
		from := h.place.Position
		h.place, routes = e.End(), routes[:0]
		for _, name := range h.sinks {
			if route := e.Route(name); route != nil {
				routes = append(routes, route)
			}
		}
		if len(routes) == 0 || routing.MetaOf(e).Has(routing.Returned) {
			continue
		}
		if envelopes, err = envelope.Block(e.Body).Unpack(envelopes[:0]); err != nil {
			return nil, err
		}
		if size += envelope.Block(e.Body).Size(); h.oldest.IsZero() {
			h.oldest = e.Time
		}
		for i := range envelopes {
			position := e.Place.Position + uint64(i)
			if m := &envelopes[i]; position >= from && !m.Replay && slices.ContainsFunc(routes, func(r *journal.Route) bool { return r.Has(i) }) {
				claims = append(claims, dedupe.NewClaim(engine.Group, m, e.Epoch, position))
			}
		}
	}
	h.place.Position = h.to
	return claims, nil
}

func (j *judge) ask(ctx context.Context, claims []dedupe.Claim) ([]dedupe.Verdict, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, judgeTimeout)
	defer cancel()
	epochs := j.engine.journal.Epochs()
	return j.engine.Dedupe.Judge(ctx, claims, func(t dedupe.Token) bool {
		epoch := epochs.At(t.Position)
		return t.Epoch == epoch || t.Epoch == heir(epoch)
	})
}

// again returns a verdict for each message: a new one if it is contested, else Deliver. While the
// store fails, contested messages stay so.
func (j *judge) again(ctx context.Context, messages []parked.Message) []dedupe.Verdict {
	verdicts := make([]dedupe.Verdict, len(messages))
	var claims []dedupe.Claim
	var indexes []int
	for i := range messages {
		if verdicts[i] = dedupe.Deliver; messages[i].State == parked.Contested {
			m := &messages[i]
			claims = append(claims, dedupe.NewClaim(j.engine.Group, &m.Envelope, heir(m.Epoch), m.Position))
			indexes, verdicts[i] = append(indexes, i), dedupe.Contested
		}
	}
	if fresh, err := j.ask(ctx, claims); err == nil {
		for k, i := range indexes {
			verdicts[i] = fresh[k]
		}
	}
	return verdicts
}

// trim forgets the verdicts on records before a position.
func (j *judge) trim(first uint64) error {
	notes := journal.Notes{}
	for _, set := range []positions.Set{j.duplicate, j.conflict, j.contested} {
		set.Trim(notes, first, math.MaxUint64)
	}
	return j.engine.journal.Append(journal.Commit{Notes: notes, Lazy: true})
}

// verdicts reads the verdicts given so far.
type verdicts struct{ duplicate, conflict, contested *positions.View }

func (j *judge) verdicts() verdicts {
	return verdicts{j.duplicate.View(), j.conflict.View(), j.contested.View()}
}

func (v verdicts) of(position uint64) dedupe.Verdict {
	switch {
	case v.duplicate.Has(position):
		return dedupe.Duplicate
	case v.conflict.Has(position):
		return dedupe.Conflict
	case v.contested.Has(position):
		return dedupe.Contested
	}
	return dedupe.Deliver
}
