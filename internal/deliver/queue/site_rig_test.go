package queue_test

import (
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/testkit/scripttest"
)

// These commands play the fleet of the site that was last read or asked for.

func (d *driver) fleet() *queue.Fleet { return d.Queues.Fleet(routing.Owner(d.name)) }

// ask DESTINATION:SITE topics=(A,B) says what a site receives.
func (d *driver) ask(l scripttest.Line) {
	d.name = l.Word()
	d.queue().Ask(1, l.List("topics"))
}

// sift takes out what the site has not asked for.
func (d *driver) sift(scripttest.Line) { d.OK(d.queue().Sift(d.Context(), 0)) }

// look notes the journal's head, as the event loop does a moment after a commit.
func (d *driver) look(scripttest.Line) { d.shown = d.Dir.Messages.Head() }

// catch-up moves the cursor as of the last look.
func (d *driver) catchUp(scripttest.Line) { d.queue().CatchUpTo(d.shown) }

// follow settles the broadcasts that no site needs.
func (d *driver) follow(scripttest.Line) {
	d.OK(d.fleet().Follow(d.Context()))
	d.Queues.Queue(routing.Owner(d.name)).Save(journal.Notes{})
}

// retire takes the site out of its fleet.
func (d *driver) retire(scripttest.Line) { d.fleet().Retire(d.queue().Site(), journal.Notes{}) }

// sites lists those of the fleet that would get a new broadcast.
func (d *driver) sites(scripttest.Line) {
	var names []string
	for _, q := range d.fleet().Queues() {
		if q.Reaches(d.Dir.Messages.Head().Position) {
			names = append(names, q.Site())
		}
	}
	d.Say("%s", scripttest.List(names))
}
