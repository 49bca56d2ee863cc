package folder

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/tickets"
)

// The wait before a file's next try doubles from firstRetry up to lastRetry.
const (
	firstRetry = 2 * time.Second
	lastRetry  = 24 * time.Hour
)

// settle acts on the receipts that have come since its last call.
func (s *session) settle(ctx context.Context) error {
	changed := &positions.Bitmap{}
	for {
		receipt := s.watcher.Take(s.mark())
		if len(receipt.Spans) == 0 {
			break
		}
		for run, state := range receipt.All {
			if state != envelope.Unsaid {
				changed.AddRun(run)
			}
		}
	}
	if changed.Empty() {
		return nil
	}

	files := map[*file]bool{}
	err := s.book.At(changed, func(t tickets.Ticket) {
		if f := s.byKey[t.Seq]; f != nil {
			files[f] = true
		}
	})
	for _, f := range slices.SortedFunc(maps.Keys(files), oldestFirst) {
		s.judge(ctx, f)
	}
	return err
}

// An outcome sums up the states of a try's messages.
type outcome struct {
	delivered, unsettled int64 // how many parts are so

	discarded  bool
	missing    bool   // set if a relay no longer has a part
	lost       bool   // like missing, if the part's claim in dedupe must be ignored
	failed     string // the reason of a dead letter that only a new try can mend, or ""
	deadReason string // the reason of any other dead letter, or ""
}

func (s *session) outcomeOf(t *try) (o outcome) {
	states := s.opts.Dir.Receipts.States(s.book.Lane(), t.positions())
	for run, state := range positions.Spans(positions.Everywhere, states) {
		reason, dead := state.Dead()
		if !state.Settled() && !dead { // Dead letters wait for an operator, and must not stop the other files.
			o.unsettled += int64(run.Len())
		}
		switch {
		case state == envelope.Delivered:
			o.delivered += int64(run.Len())
		case state.Settled():
			o.discarded = true
		case state.Missing():
			o.missing = true
			o.lost = o.lost || state == envelope.Lost
		case reason == api.Incomplete || reason == api.Conflict:
			o.failed = reason
		case dead:
			o.deadReason = cmp.Or(reason, "unknown")
		}
	}
	return o
}

// judge decides what becomes of a file, by the states of its try's messages.
func (s *session) judge(ctx context.Context, f *file) {
	o := s.outcomeOf(&f.try)
	unsettled := min(o.unsettled*s.opts.PartBytes, f.size)
	s.unsettled += unsettled - f.try.unsettled
	f.try.unsettled = unsettled

	switch {
	case o.delivered == s.partsOf(f):
		s.letGo(ctx, f)
	case f.stage == retrying:
	case o.missing && s.partsOf(f) == 1:
		// The id stays, so a destination that has the message knows the repeat.
		s.endTry(f)
		f.try.lost = o.lost
		s.goOn(f)
	case o.missing:
		s.retry(f, "a relay has lost a part")
	case o.failed != "":
		s.retry(f, fmt.Sprintf("a part is a dead letter (%s)", o.failed))
	case o.discarded:
		s.set(f, stuck, "a part was discarded, so the file stays; touch it to send it again, or remove it")
	case o.deadReason != "":
		// Reading stops, because the other parts would probably fill the far node with dead letters too.
		s.set(f, stuck, fmt.Sprintf("a part is a dead letter (%s); see `relay messages --topic %q`, "+
			"then replay it where it is dead, or rename or touch the file to send it again",
			o.deadReason, s.opts.Topic))
	case f.stage == stuck:
		s.goOn(f)
	}
}

// retry plans a new try of a file.
func (s *session) retry(f *file, why string) {
	wait := min(firstRetry<<min(f.try.number, 16), lastRetry)
	at := time.Now().Add(wait).UTC().Format(time.RFC3339)
	s.setUntil(f, retrying, wait, fmt.Sprintf("%s; relay sends the file again at %s", why, at))
}
