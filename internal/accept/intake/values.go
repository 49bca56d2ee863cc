package intake

import (
	"time"

	"github.com/relay/relay/envelope"
)

// commitChecked adds the messages of a batch from a link to b, and commits b. If the batch has come down to this site
// from a destination with `keep: state`, the values that are older than ones that the site has taken are left out.
func (b *Batch) commitChecked(from *envelope.Batch, add func() error) (err error) {
	if from.Values && from.Arrival != nil {
		b.values, err = b.in.dir.Guard.Begin(from)
		if err != nil {
			return err
		}
		defer func() { b.values.End(err == nil) }()
	}
	if err := add(); err != nil {
		return err
	}
	if b.values != nil {
		if key, note, ok := b.values.Note(); ok {
			b.Checkpoint(key, note)
		}
	}
	return b.in.dir.Receipts.Supersede(b.outdated, b.Commit)
}

// leaveOutOutdated removes the outdated values from a block's messages, and notes them for the sender's receipts. lane
// and positions identify the messages at their sender. It returns the remaining messages, and their positions.
func (b *Batch) leaveOutOutdated(
	envelopes []envelope.Envelope, lane uint64, positions envelope.Runs,
) (kept []envelope.Envelope, keptAt envelope.Runs) {
	kept = envelopes[:0]
	for i := range envelopes {
		var own envelope.Runs
		own, positions = positions.Cut(1)
		outdated := b.asked(&envelopes[i]) && b.values.Outdated(&envelopes[i])
		if !outdated {
			kept = append(kept, envelopes[i])
		}
		for _, run := range own {
			if outdated {
				b.outdated.AddRun(lane, run)
			} else {
				keptAt = keptAt.Add(run.First, run.End)
			}
		}
	}
	return kept, keptAt
}

// limitToNow corrects the time of a message with a key so that it is not later than its arrival here. Otherwise a value
// from a clock that is a little fast would beat the values that are accepted just after it.
func limitToNow(e *envelope.Envelope) {
	if ahead := e.Born().Sub(envelope.Now()); ahead > 0 {
		e.Trail.Skew -= ahead.Truncate(time.Millisecond)
	}
}
