package ordered_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/testkit/scripttest"
)

// An askerRig plays the addresses at which a sender asks for receipts.
type askerRig struct {
	script    *scripttest.Script
	receivers ordered.Receivers
	schedule  ordered.Schedule
	lanes     []ordered.ReceiverLane
}

func (r *askerRig) holds(receiver string) bool {
	return slices.ContainsFunc(r.lanes, func(h ordered.ReceiverLane) bool { return h.Receiver == receiver })
}

// holds [by=(RECEIVERS)] says who has unsettled messages.
func (r *askerRig) setLanes(l scripttest.Line) {
	r.lanes = nil
	for _, receiver := range l.List("by") {
		r.lanes = append(r.lanes, ordered.ReceiverLane{Receiver: receiver, Lane: 1})
	}
}

func (r *askerRig) hear(receiver, address string, l scripttest.Line) {
	ack := &envelope.Ack{
		Receiver: receiver,
		Address:  address,
		Age:      cmp.Or(l.Duration("age"), 1000*time.Hour),
		Group:    uint64(l.Int("group")),
	}
	r.receivers.Heard(ack, time.Now(), r.holds)
}

// heard RECEIVER at=ADDRESS [age=DURATION] [group=N] takes in the answer to a batch. By default its directory is old.
func (r *askerRig) heard(l scripttest.Line) {
	r.hear(l.Word(), l.Text("at"), l)
	r.receivers.Current = l.Word()
	if r.receivers.Suspects() {
		r.script.Say("batches wait for a round")
	}
}

// round [resend_after=DURATION] has a line of input for each address: ADDRESS [answers=(RECEIVERS)] [age=DURATION].
// Those receivers answer there in turn. With lacks=(yes,no) they say in turn whether they lack their messages.
func (r *askerRig) round(l scripttest.Line) {
	var addresses, asked, found []string
	for _, at := range l.Input {
		addresses = append(addresses, at.Name)
	}
	round := r.receivers.NewRound(r.lanes, addresses, false)
	turns := map[string]int{}
	for address, _, more := round.Next(); more; address, _, more = round.Next() {
		at := l.Input[slices.Index(addresses, address)]
		questions := round.Questions()
		if !at.Has("answers") {
			asked = append(asked, "nobody at "+address)
			round.Failed()
			continue
		}
		receiver := at.List("answers")[turns[address]%len(at.List("answers"))]
		asked = append(asked, receiver+" at "+address)
		lacks := at.Has("lacks") && at.List("lacks")[turns[address]%len(at.List("lacks"))] == "yes"
		turns[address]++
		if answer(questions, receiver, lacks) && lacks {
			found = append(found, receiver+" is believed to lack them")
		}
		r.hear(receiver, address, at)
		round.Answered(receiver, questions, time.Now())
	}
	r.script.Say("asked %s", cmp.Or(strings.Join(asked, ", "), "nobody"))
	if r.receivers.Cloned(time.Now()) {
		found = append(found, "clones answer")
	}
	for _, text := range found {
		r.script.Say("%s", text)
	}
	for _, receiver := range round.Replaced(time.Now()) {
		r.script.Say("%s is replaced", receiver)
	}
	end := round.End(time.Now(), l.Duration("resend_after"))
	for _, receiver := range end.Silent {
		r.script.Say("%s has been silent for too long", receiver)
	}
	if end.Within > 0 {
		r.script.Say("a resend is due in %s", end.Within)
	}
}

// answer gives a receiver's receipts for some questions, and reports whether any was applied.
func answer(questions *ordered.Questions, receiver string, lacks bool) (applied bool) {
	for h := range questions.Pages {
		if h.Receiver != receiver {
			continue
		}
		receipt := envelope.Receipt{Lane: h.Lane, Spans: []envelope.Span{{End: 10, State: envelope.Pending}}}
		if lacks {
			receipt.Spans[0].State = envelope.NotHeld
		}
		questions.Screen(h, &receipt)
		if len(receipt.Spans) > 0 {
			questions.Pages[h] = ordered.Done
			applied = true
		}
	}
	return applied
}

// behind RECEIVER has a receiver refuse a batch because it lacks earlier ones.
func (r *askerRig) behind(l scripttest.Line) {
	r.receivers.FoundBehind(l.Word(), time.Now())
	if r.receivers.Suspects() {
		r.script.Say("batches wait for a round")
	}
}

// receivers at=(ADDRESSES) shows what status is told of those at some addresses, and which are gone.
func (r *askerRig) show(l scripttest.Line) {
	ungrouped, balanced := r.receivers.Spread(l.List("at"))
	known := slices.Sorted(maps.Keys(r.receivers.Known))
	gone := r.receivers.Gone(time.Now())
	r.script.Say("known: %v, gone: %v, ungrouped: %t, balanced: %t", known, gone, ungrouped, balanced)
}

func (r *askerRig) restart(scripttest.Line) {
	r.receivers = ordered.DecodeReceivers(r.receivers.Encode())
}

func (r *askerRig) forwarded(scripttest.Line) { r.schedule.Forwarded(time.Now(), 0) }

// plan [rounds=N [unanswered] [news]] says when the next round is, or makes some and shows the wait before each.
func (r *askerRig) plan(l scripttest.Line) {
	var waits []string
	for range max(l.Int("rounds"), 1) {
		wait, planned := r.schedule.Wait(time.Now(), func(uint64) bool { return len(r.lanes) > 0 })
		if !planned {
			break
		}
		waits = append(waits, fmt.Sprint(wait))
		if l.Has("rounds") {
			time.Sleep(wait)
			r.schedule.Wait(time.Now(), func(uint64) bool { return true })
			r.schedule.Begin()
			r.schedule.Finished(time.Now(), ordered.End{Unanswered: l.Has("unanswered")}, l.Has("news"), 0)
		}
	}
	r.script.Say("%s", cmp.Or(strings.Join(waits, " "), "never"))
}
