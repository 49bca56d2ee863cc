package link

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/loop"
)

// asker is the state of the task that asks for receipts. The task works in rounds. In one round it asks every receiver
// that has an unsettled record.
type asker struct {
	schedule ordered.Schedule
	wanted   bool // set while a round of requests for receipts is due or running
	met      bool // set once the link has tried to contact the addresses that have never answered
	unasked  int  // how many bytes have been forwarded since the link last asked for receipts

	// The fields below hold the results of the latest requests for receipts. The status shows them.
	lingering bool      // set if some record was still unsettled after the link last asked for receipts
	failure   error     // why a receiver with unsettled records did not answer
	resendAt  time.Time // when a silent receiver's unsettled records will be sent again, unless it answers
}

// AskNow makes the link ask its receivers for receipts at once. It implements driver.Forwarder.
func (l *Link) AskNow() {
	l.asker.schedule.Within(time.Now(), 0)
	l.dest.Tasks.Wake.Notify()
}

// needsRound reports whether the link has a reason to query its receivers, such as unsettled records. An address that
// has never answered is a reason only after the link has sent messages, because an idle link must cause no traffic.
func (l *Link) needsRound() bool {
	if len(l.ledger.ReceiverLanes()) > 0 || l.receivers.Left() || l.receivers.Suspects() {
		return true
	}
	return !l.asker.met && l.asker.unasked > 0 && len(l.receivers.Unmet(l.to.Addresses())) > 0
}

// askDue reports whether to ask for receipts now: the schedule says that it is time, and sending is permitted. If not,
// wait is how long that may take, or zero if it is unknown.
func (l *Link) askDue() (now bool, wait time.Duration) {
	a := &l.asker
	wait, planned := a.schedule.Wait(time.Now(), l.ledger.ForwardedFrom)
	a.wanted = planned && wait <= 0 && l.needsRound()
	switch {
	case !planned:
		return false, 0
	case wait > 0:
		return false, wait
	case !a.wanted:
		a.schedule.Begin()
		return l.askDue()
	}
	return l.dest.Gate.Permits()
}

// ask is the task that asks for receipts. It runs one round.
func (l *Link) ask(t *loop.Task) {
	l.asker.schedule.Begin()
	l.round(t)
	l.asker.wanted = false
}

// A roundResult collects the results of asking each of a link's receivers for receipts once.
type roundResult struct {
	news    bool
	busy    time.Duration // the time that this node spent on making the queries
	failure error
}

func (l *Link) round(t *loop.Task) {
	round := l.receivers.NewRound(l.ledger.ReceiverLanes(), l.to.Addresses(), !l.asker.met)
	l.asker.met = true
	l.asker.unasked = 0
	var result roundResult
	for {
		address, fresh, more := round.Next()
		for _, id := range round.Replaced(time.Now()) {
			l.giveUp(id, "a relay with a new data directory answers in place of the one that had them")
		}
		if !more {
			break
		}
		if permits, _ := l.dest.Gate.Permits(); !permits || l.dest.Tasks.Halting() {
			l.asker.schedule.Within(time.Now(), 0)
			return
		}

		questions := round.Questions()
		answer, err := l.askAt(t, address, fresh, questions)
		result.news = result.news || answer.news
		result.busy += answer.busy
		if err != nil {
			round.Failed()
			result.failure = errors.Join(result.failure, err)
			continue
		}
		l.noteAnswer(&answer.ack, false)
		round.Answered(answer.ack.Receiver, questions, time.Now())
		l.ledgerChanged()
	}
	l.endRound(round, result)
}

// endRound finishes a round of requests for receipts, and schedules the next round. If a receiver has been silent for
// too long, its unsettled records are marked to be sent again.
func (l *Link) endRound(round *ordered.Round, result roundResult) {
	now := time.Now()
	end := round.End(now, l.dest.Spec.ResendAfter)
	for _, id := range end.Silent {
		l.giveUp(id, "their receiver has been silent for resend_after, while another answers")
	}

	a := &l.asker
	a.lingering = true
	a.failure = nil
	if end.Unanswered && len(end.Silent) == 0 {
		a.failure = result.failure
		if a.failure == nil {
			a.failure = errors.New("another relay answers in its place")
		}
	}
	a.resendAt = time.Time{}
	if end.Within > 0 {
		a.resendAt = now.Add(end.Within)
	}

	l.heard = true
	if l.needsRound() {
		a.schedule.Finished(now, end, result.news, result.busy)
	}
	if l.receivers.Suspects() {
		l.AskNow()
	}
	l.ledgerChanged()
}

// giveUp stops waiting for a receiver's receipts, and marks all of its unsettled records to be sent again. why is the
// reason to log.
func (l *Link) giveUp(receiver, why string) {
	if n := l.ledger.GiveUp(func(h ordered.ReceiverLane) bool { return h.Receiver == receiver }, 0); n > 0 {
		l.dest.Log.Warn("sending forwarded messages again", "messages", n, "cause", why)
	}
	l.heard = true
	l.notedAt = time.Time{}
	l.ledgerChanged()
}

// An answer is the result of one request for receipts.
type answer struct {
	ack  envelope.Ack
	news bool
	busy time.Duration
}

// askAt sends one request for receipts to an address, and applies the receipts in the answer. The request covers the
// next page of unsettled records for each lane in questions. If fresh is set, it uses a new connection.
func (l *Link) askAt(t *loop.Task, address string, fresh bool, questions *ordered.Questions) (answer, error) {
	cursor := l.dest.Queue.Cursor().Position
	request := &envelope.Batch{
		From:    cursor,
		To:      envelope.Mark{Lane: l.lane.ID(), Position: cursor},
		Current: l.receivers.Current,
	}
	l.describeSender(request, 0)

	return driver.SubmitApart(l.dest.Tasks.Context(), l.dest, func(ctx context.Context) (a answer, err error) {
		began := time.Now()
		pages := questions.Pages
		ends := l.addQueries(request, pages)
		a.busy = time.Since(began)
		a.ack, err = l.to.Ask(ctx, address, fresh, request)
		if err != nil {
			return a, err
		}
		for i := range a.ack.Receipts {
			receipt := &a.ack.Receipts[i]
			h := ordered.ReceiverLane{Receiver: a.ack.Receiver, Lane: receipt.Lane}
			questions.Screen(h, receipt)
			news, err := l.ledger.ApplyReceipt(ctx, a.ack.Receiver, receipt)
			if err != nil {
				return a, err
			}
			a.news = a.news || news
			pages[h] = receipt.End()
			if receipt.End() == ends[h] {
				pages[h] = ordered.Done
			}
		}
		return a, nil
	}).Await(t)
}

// addQueries adds to the request one query for receipts for each lane in pages. pages holds the position at which each
// lane's query starts. The result holds the end position of each query that reaches its lane's last unsettled record.
func (l *Link) addQueries(
	request *envelope.Batch, pages map[ordered.ReceiverLane]uint64,
) map[ordered.ReceiverLane]uint64 {
	ends := map[ordered.ReceiverLane]uint64{}
	for h, from := range pages {
		query, more := l.ledger.Query(h, from)
		if query.Len() == 0 {
			pages[h] = ordered.Done
			continue
		}
		request.Queries = append(request.Queries, query)
		if !more {
			ends[h] = query.End
		}
	}
	return ends
}
