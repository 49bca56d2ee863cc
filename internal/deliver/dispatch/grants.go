package dispatch

import (
	"container/heap"
	"iter"
	"time"

	"github.com/relay/relay/internal/store/routing"
)

// A grant is what a lease has besides if a worker has fetched it: an id, and a time at which it runs out.
type grant struct {
	id             uint64
	inBatch        bool  // its fetch had other messages too
	term           *term // nil unless the lease is out
	next, previous *Message
}

// A term is a list of leases that run out at the same time, as those of one fetch do.
type term struct {
	ends        time.Time
	first, last *Message
	index       int // in the heap
}

// terms is a heap, with the term that ends first on top.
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

// grants finds leases by their message and by their end, with no look at the others. It is used only if
// Settings.Fetched is set.
type grants struct {
	// byHome has the messages in the window, and the withdrawn ones that are still leased. Messages that have
	// the same Home, as a message and its replay do, are chained by sameHome.
	byHome map[routing.Location]*Message
	terms  terms
	latest *term // the next lease joins it, if that has the same end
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

// WithHome yields the messages in the window that have a Home. The caller must stop once it has changed one.
func (d *Dispatcher) WithHome(home routing.Location) iter.Seq[*Message] {
	return func(yield func(*Message) bool) {
		m := d.grants.byHome[home]
		for m != nil && yield(m) {
			m = m.sameHome
		}
	}
}

// Grant gives an id and an end to a lease that has just begun. inBatch says that its fetch has other messages too.
func (d *Dispatcher) Grant(m *Message, id uint64, ends time.Time, inBatch bool) {
	m.grant.id = id
	m.grant.inBatch = inBatch
	d.grants.join(m, ends)
}

// Granted returns the message of a lease, or nil if that lease is not out.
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

// Overdue returns the message whose lease was the first to run out, or nil. The caller must end that lease:
// with RanOutInBatch if the message is InBatch, and else with a Reply that has Conditions.RanOut.
func (d *Dispatcher) Overdue(now time.Time) *Message {
	if len(d.grants.terms) == 0 || now.Before(d.grants.terms[0].ends) {
		return nil
	}
	return d.grants.terms[0].first
}

// RanOutInBatch ends a lease that was fetched with others, and has run out. Any message of that fetch may
// have killed the worker. So this counts as no attempt, and from now on the message goes alone.
func (d *Dispatcher) RanOutInBatch(m *Message) {
	m.alone = true
	d.Cancel(m)
}

// InBatch reports whether a message's latest fetch had other messages too.
func (m *Message) InBatch() bool { return m.grant.inBatch }

// Alone reports whether a message must be the only one in its fetch, since a lease of it has run out.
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
