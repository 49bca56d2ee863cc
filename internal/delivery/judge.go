package delivery

import (
	"context"
	"math"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/positions"
	"github.com/relay/relay/internal/wire"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/retry"
)

const (
	judgedNote = "judged" // the judge's position and the count of duplicates, as uvarints

	judgeTimeout = 10 * time.Second
)

// The judge is dedupe's cursor. It claims ids only for records that are synced, and syncs its
// verdicts with its position before any sink sees them. Verdicts other than Deliver are sets of
// positions in the journal's notes.
type judge struct {
	engine                         *Engine
	duplicate, conflict, contested positions.Set

	judgement
	next    *loop.Future[*hearing]
	wake    loop.Signal
	failure error
	returns int       // how often parked messages have begun to go back to a line
	oldest  time.Time // when the first record of the latest hearing was accepted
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
		if _, behind := j.sinks(); j.place.Position < behind {
			j.place = journal.Place{Position: behind}
		}
		if j.place.Position >= e.head.Position {
			j.report(nil)
			_ = j.wake.Wait(t, 0)
			continue
		}
		j.asked = time.Now()
		err := j.hear(t)
		if j.asked = (time.Time{}); t.Context().Err() != nil {
			return
		}
		if j.report(err); err != nil {
			failures++
			_ = t.Sleep(backoff.Delay(failures, 0))
			continue
		}
		failures = 0
		e.wakeAll()
	}
}

// hear judges one batch. Under a backlog it has the next one read meanwhile, to keep the store busy.
func (j *judge) hear(t *loop.Task) error {
	reading := j.next
	if j.next = nil; reading == nil {
		reading = j.read(t, j.place)
	}
	h, err := reading.Await(t)
	if err != nil || h.from != j.place.Position {
		return err
	}
	if j.oldest = h.oldest; h.place.Position < h.to {
		j.next = j.read(t, h.place)
	}
	h.duplicates = j.duplicates
	if err = j.engine.chore(t, h.hold); err == nil {
		j.judgement = h.judgement
	} else {
		j.next = nil
	}
	return err
}

func (j *judge) read(t *loop.Task, from journal.Place) *loop.Future[*hearing] {
	h := &hearing{judge: j, from: from.Position, to: j.engine.head.Position, judgement: judgement{place: from}}
	h.sinks, _ = j.sinks()
	return loop.Submit(t.Context(), j.engine.chores, func(context.Context) (*hearing, error) { return h, h.gather() })
}

func (j *judge) report(err error) {
	if err != nil && j.failure == nil {
		j.engine.Logger.Warn("dedupe is failing, so sinks wait", "error", err)
	} else if err == nil && j.failure != nil {
		j.engine.Logger.Info("dedupe works again")
	}
	j.failure = err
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
func (j *judge) again(ctx context.Context, messages []parked.Message) ([]dedupe.Verdict, error) {
	verdicts := make([]dedupe.Verdict, len(messages))
	var claims []dedupe.Claim
	var indexes []int
	for i := range messages {
		if verdicts[i] = dedupe.Deliver; messages[i].State == parked.Contested {
			m := &messages[i]
			claims = append(claims, dedupe.NewClaim(j.engine.Group, &m.Envelope, heir(m.Epoch), m.Position-1))
			indexes, verdicts[i] = append(indexes, i), dedupe.Contested
		}
	}
	fresh, err := j.ask(ctx, claims)
	for k, verdict := range fresh {
		verdicts[indexes[k]] = verdict
	}
	return verdicts, err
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
