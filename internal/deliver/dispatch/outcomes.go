package dispatch

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/parked"
)

// outcomes holds the results of deliveries that are not stored yet. There are two kinds. Parking a record needs disk
// space, and may have to wait for space. A change to an already parked message frees space, so it is kept apart and
// never waits behind the records to park.
type outcomes struct {
	update *Update
	toPark []toPark
}

type toPark struct {
	*Message
	as parked.Message
}

// An Update is a set of changes to parked messages, to be stored in one commit.
type Update struct {
	Change queue.Change

	refs []uint64
	keys []parked.Key // the keys whose messages stay blocked until this update is committed
}

func (u *Update) add(m *Message, blocksKey bool) {
	u.refs = append(u.refs, m.Content.Ref)
	if blocksKey {
		u.keys = append(u.keys, m.key())
	}
}

func (d *Dispatcher) nextUpdate() *Update {
	if d.update == nil {
		d.update = &Update{}
	}
	return d.update
}

// setAside arranges for m to be stored in the parked store, with the given state and details. A message from the queue
// stays in memory until that change is stored.
func (d *Dispatcher) setAside(m *Message, as parked.Message) {
	as.Attempts = m.Content.Attempts
	if m.queued() {
		d.toPark = append(d.toPark, toPark{m, as})
		m.state = parking
		if as.Keyed {
			count(d.adding, m.key(), 1)
		}
		return
	}
	d.nextUpdate().Change.Update(m.Content, as)
	d.nextUpdate().add(m, as.Keyed)
	if as.Keyed {
		count(d.updating, m.key(), 1)
	}
	d.drop(m)
}

// Unstored reports whether any change still waits to be stored. TakeUpdate and NextParking return these changes.
func (d *Dispatcher) Unstored() bool { return d.update != nil || len(d.toPark) > 0 }

// Unparked reports whether any record still waits to be parked. NextParking returns these records.
func (d *Dispatcher) Unparked() bool { return len(d.toPark) > 0 }

// TakeUpdate returns the changes to parked messages since its last call, or nil. The caller must commit the changes,
// and call Updated, before it reads the parked store again.
func (d *Dispatcher) TakeUpdate() *Update {
	u := d.update
	d.update = nil
	return u
}

// Updated tells the dispatcher that the changes to parked messages which it handed out are now committed.
func (d *Dispatcher) Updated(u *Update) {
	for _, ref := range u.refs {
		delete(d.loaded, ref)
	}
	for _, k := range u.keys {
		count(d.updating, k, -1)
	}
}

// A Parking is a set of records to park in one commit.
type Parking struct {
	Change queue.Change
	// Keyed is set if some of the records must keep their order within a key. The queue's progress must then be synced
	// before the commit. Otherwise, after a crash, a key's delivered messages could be delivered again after its later,
	// parked messages.
	Keyed bool

	count int
}

// NextParking returns the next records to park, or nil if there are none. bytes is the approximate limit of their size.
// It returns the same records until Parked is called.
func (d *Dispatcher) NextParking(bytes int, now time.Time) *Parking {
	if len(d.toPark) == 0 {
		return nil
	}
	p := &Parking{}
	for ; p.count < len(d.toPark) && (p.count == 0 || p.Change.Bytes() < bytes); p.count++ {
		m := d.toPark[p.count]
		m.as.Waited = now.Sub(m.Content.Since)
		p.Keyed = p.Keyed || m.as.Keyed
		p.Change.Park(m.Position(), &m.Content.Envelope, m.Content.Lineage, m.as)
	}
	return p
}

// Parked tells the dispatcher that the records which it last handed out for parking are now stored as parked.
func (d *Dispatcher) Parked(p *Parking) {
	for _, m := range d.toPark[:p.count] {
		d.drop(m.Message)
		d.unpark(m)
	}
	d.toPark = slices.Delete(d.toPark, 0, p.count)
}

func (d *Dispatcher) unpark(m toPark) {
	if m.as.Keyed {
		count(d.adding, m.key(), -1)
	}
}

func (d *Dispatcher) unparkAll(out map[*Message]bool) {
	d.toPark = slices.DeleteFunc(d.toPark, func(m toPark) bool {
		if out[m.Message] {
			d.unpark(m)
		}
		return out[m.Message]
	})
}
