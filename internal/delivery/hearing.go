package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/internal/wire"
)

// Bounds on one hearing.
const (
	judgeBatch      = 4096
	judgeBatchBytes = 8 << 20
)

// A hearing judges one batch of records, off the loop.
type hearing struct {
	judge    *judge
	sinks    []string
	from, to uint64
	judgement
	claims []dedupe.Claim
	oldest time.Time
}

// hold gets the verdicts, and syncs them.
func (h *hearing) hold(ctx context.Context) error {
	j, claims := h.judge, h.claims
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

// gather reads the claims of the next records that are new and are for some sink.
func (h *hearing) gather() error {
	engine := h.judge.engine
	h.claims = make([]dedupe.Claim, 0, min(h.to-h.place.Position, judgeBatch+256))
	var unpacker envelope.Unpacker
	var routes []*journal.Route
	size := 0
	for e, err := range engine.journal.Scan(h.place, h.to) {
		if err != nil {
			return err
		}
		if len(h.claims) >= judgeBatch || size >= judgeBatchBytes {
			return nil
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
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return err
		}
		if size += envelope.Block(e.Body).Size(); h.oldest.IsZero() {
			h.oldest = e.Time
		}
		for i := range envelopes {
			position := e.Place.Position + uint64(i)
			if m := &envelopes[i]; position >= from && !m.Replay && slices.ContainsFunc(routes, func(r *journal.Route) bool { return r.Has(i) }) {
				h.claims = append(h.claims, dedupe.NewClaim(engine.Group, m, e.Epoch, position))
			}
		}
	}
	h.place.Position = h.to
	return nil
}
