package dispatch

import (
	"container/heap"
	"iter"
	"time"

	"github.com/relay/relay/internal/store/routing"
)

// A grant is the extra state of a lease that an inbox's worker has fetched: an id, and a time at which the lease runs
// out.
type grant struct {
	id             uint64
	inBatch        bool  // set if the worker got other messages in the same fetch
	term           *term // the group of leases that run out at the same time; nil unless the lease is active
	next, previous *Message
}

// A term is a list of leases that run out at the same time, such as the leases of one fetch.
type term struct {
	ends        time.Time
	first, last *Message
	index       int // this term's index in the heap grants.terms
}

// terms is a heap of groups of leases. The group that runs out first is on top.
type terms []*term

func (ts terms) Len() int           { return len(ts) }
func (ts terms) Less(i, j int) bool { return ts[i].ends.Before(ts[j].ends) }

func (ts terms) Swap(i, j int) {
	ts[i], ts[j] = ts[j], ts[i]
	ts[i].index = i
	ts[j].index = j
}

func (ts *terms) Push(x any) {
	t := x.(*term)
	t.index = len(*ts)
	*ts = append(*ts, t)
}

func (ts *terms) Pop() any {
	end := len(*ts) - 1
	t := (*ts)[end]
	(*ts)[end] = nil
	*ts = (*ts)[:end]
	return t
}

// grants is an index that finds a lease by its message, or by the time at which it runs out, without a scan of all
// leases. It is used only for an inbox (Settings.Fetched).
type grants struct {
	// byHome finds messages by their Home, the journal position where they were first stored. It has the messages in
	// memory, including any that an operator has withdrawn and that are still leased. Messages with the same Home, such
	// as a message and its replay, are chained by Message.sameHome.
	byHome map[routing.Location]*Message
	terms  terms
	latest *term // the newest group of leases; the next lease joins it if both run out at the same time
}

func (d *Dispatcher) index(m *Message) {
	if d.settings.Fetched {
		m.sameHome = d.grants.byHome[m.Content.Home]
		d.grants.byHome[m.Content.Home] = m
	}
}

func (d *Dispatcher) unindex(m *Message) {
	if !d.settings.Fetched {
		return
	}
	switch before := d.grants.byHome[m.Content.Home]; {
	case before != m:
		for before.sameHome != m {
			before = before.sameHome
		}
		before.sameHome = m.sameHome
	case m.sameHome != nil:
		d.grants.byHome[m.Content.Home] = m.sameHome
	default:
		delete(d.grants.byHome, m.Content.Home)
	}
	m.sameHome = nil
}

// WithHome yields the messages in memory that were first stored at the journal position home. The caller must stop
// iterating once it has changed a message.
func (d *Dispatcher) WithHome(home routing.Location) iter.Seq[*Message] {
	return func(yield func(*Message) bool) {
		m := d.grants.byHome[home]
		for m != nil && yield(m) {
			m = m.sameHome
		}
	}
}

// Grant gives an id and an end time to a lease that has just begun. inBatch says that the worker gets other messages in
// the same fetch.
func (d *Dispatcher) Grant(m *Message, id uint64, ends time.Time, inBatch bool) {
	m.grant.id = id
	m.grant.inBatch = inBatch
	d.grants.join(m, ends)
}

// Granted returns the message of the lease with the given id, or nil if that lease is not active. home is where the
// message was first stored.
func (d *Dispatcher) Granted(id uint64, home routing.Location) *Message {
	for m := range d.WithHome(home) {
		if m.Leased() && m.grant.id == id {
			return m
		}
	}
	return nil
}

// Extend moves the end of a lease.
func (d *Dispatcher) Extend(m *Message, ends time.Time) {
	d.grants.leave(m)
	d.grants.join(m, ends)
}

// Overdue returns the message whose lease was the first to run out, or nil if no lease has run out. The caller must end
// that lease. If the message's InBatch is true, call RanOutInBatch. Otherwise call Reply with Conditions.RanOut set.
func (d *Dispatcher) Overdue(now time.Time) *Message {
	if len(d.grants.terms) == 0 || now.Before(d.grants.terms[0].ends) {
		return nil
	}
	return d.grants.terms[0].first
}

// RanOutInBatch ends a lease that has run out, and whose message was fetched together with other messages. Any message
// of that fetch may have crashed the worker. So this does not count as an attempt, and from now on m is fetched alone.
func (d *Dispatcher) RanOutInBatch(m *Message) {
	m.alone = true
	d.Cancel(m)
}

// InBatch reports whether a message's latest fetch had other messages too.
func (m *Message) InBatch() bool { return m.grant.inBatch }

// Alone reports whether a message must be the only message in its fetch. That is so once one of its leases has run out.
func (m *Message) Alone() bool { return m.alone }

func (g *grants) join(m *Message, ends time.Time) {
	t := g.latest
	if t == nil || t.first == nil || !t.ends.Equal(ends) {
		t = &term{ends: ends, first: m}
		g.latest = t
		heap.Push(&g.terms, t)
	} else {
		t.last.grant.next = m
	}
	m.grant.term = t
	m.grant.previous = t.last
	t.last = m
}

func (g *grants) leave(m *Message) {
	t := m.grant.term
	if t == nil {
		return
	}
	if m.grant.next != nil {
		m.grant.next.grant.previous = m.grant.previous
	} else {
		t.last = m.grant.previous
	}
	if m.grant.previous != nil {
		m.grant.previous.grant.next = m.grant.next
	} else {
		t.first = m.grant.next
	}
	m.grant.term = nil
	m.grant.next = nil
	m.grant.previous = nil
	if t.first == nil {
		heap.Remove(&g.terms, t.index)
	}
}
