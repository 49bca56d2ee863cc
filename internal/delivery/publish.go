package delivery

import (
	"context"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/loop"
)

const (
	publishEvery = 100 * time.Millisecond // at most, while messages are being delivered
	aliveEvery   = 10 * time.Second       // at least, while any are not
)

// publish tells the dedupe group how far this node has delivered what it claimed, and that it is
// alive. Other nodes hold their copies of those messages until they hear the one or miss the other.
func (j *judge) publish(t *loop.Task) {
	e := j.engine
	var published uint64
	var at time.Time
	for t.Context().Err() == nil {
		position, hasSinks := j.deliveredTo(published)
		undelivered := position < e.head.Position
		if !hasSinks || (position == published && (!undelivered || time.Since(at) < aliveEvery)) {
			_ = e.progressed.Wait(t, aliveEvery)
			continue
		}
		var progress []dedupe.Progress
		for _, epoch := range e.journal.Epochs() {
			if epoch.End > published {
				progress = append(progress, dedupe.Progress{Epoch: epoch.ID, Position: min(position, epoch.End)})
			}
		}
		err := e.chore(t, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, judgeTimeout)
			defer cancel()
			return e.Dedupe.Publish(ctx, progress)
		})
		pause := troubleRetry
		if err == nil {
			published, at, pause = position, time.Now(), publishEvery
		}
		_ = t.Sleep(pause)
	}
}

// deliveredTo returns the position, no less than floor, before which no record waits for a sink,
// in the line or parked.
func (j *judge) deliveredTo(floor uint64) (position uint64, hasSinks bool) {
	position = j.engine.head.Position
	for _, d := range j.engine.destinations {
		if !d.spec.isSink() {
			continue
		}
		hasSinks, position = true, min(position, d.cursor.place.Position)
		if s := d.parked(); s.HasLowest {
			position = min(position, s.Lowest)
		}
		if d.releasing || d.cursor.place.Position < d.returnedTo { // old claims stand behind new records
			position = 0
		}
	}
	return max(position, floor), hasSinks
}
