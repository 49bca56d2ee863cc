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

// An askerRig runs test scripts about a sender's requests for receipts. It answers in place of the receivers.
type askerRig struct {
	script    *scripttest.Script
	receivers ordered.Receivers
	schedule  ordered.Schedule
	lanes     []ordered.ReceiverLane
}

func (r *askerRig) holds(receiver string) bool {
	return slices.ContainsFunc(r.lanes, func(h ordered.ReceiverLane) bool { return h.Receiver == receiver })
}

// setLanes runs the script command "holds [by=(RECEIVERS)]". It sets which receivers have unsettled messages.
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

// heard runs the script command "heard RECEIVER at=ADDRESS [age=DURATION] [group=N]". It records that the receiver has
// answered a batch. age is the age of the receiver's data directory, which by default is old.
func (r *askerRig) heard(l scripttest.Line) {
	r.hear(l.Word(), l.Text("at"), l)
	r.receivers.Current = l.Word()
	if r.receivers.Suspects() {
		r.script.Say("batches wait for a round")
	}
}

// round runs the script command "round [resend_after=DURATION]", which asks all addresses for receipts. Each input line
// describes one address: "ADDRESS [answers=(RECEIVERS)] [age=DURATION]". The listed receivers take turns to answer
// there. With "lacks=(yes,no)", the first answer says that messages are missing, and the second does not.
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

// answer makes a fake receiver answer a request for receipts. If lacks is set, the receipts say that the receiver does
// not have the messages. It reports whether the sender would apply any of the receipts.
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

// behind runs the script command "behind RECEIVER". The receiver refuses a batch, because it lacks earlier batches.
func (r *askerRig) behind(l scripttest.Line) {
	r.receivers.FoundBehind(l.Word(), time.Now())
	if r.receivers.Suspects() {
		r.script.Say("batches wait for a round")
	}
}

// show runs the script command "receivers at=(ADDRESSES)". It prints the known and the replaced receivers, and whether
// the receivers at the addresses are in different dedupe groups, or behind a load balancer.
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

// plan runs the script command "plan [rounds=N [unanswered] [news]]". It prints the wait until the next round of
// requests for receipts. With "rounds", it lets N rounds pass, and prints the wait before each.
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
