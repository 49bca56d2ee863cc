package dispatch

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/parked"
)

// outcomes are what has yet to be stored. Records that are parked need room, and may have to wait for
// it. Changes to parked messages make room, so they do not wait for those.
type outcomes struct {
	update *Update
	toPark []toPark
}

type toPark struct {
	*Message
	as parked.Message
}

// An Update is changes to parked messages, for one commit.
type Update struct {
	Change queue.Change

	refs []uint64
	keys []parked.Key // that stay blocked until the commit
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

// setAside gives a message a disposition. A record stays in the window until that is stored.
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

// Unstored reports whether there is anything for TakeUpdate or NextParking.
func (d *Dispatcher) Unstored() bool { return d.update != nil || len(d.toPark) > 0 }

// Unparked reports whether there is anything for NextParking.
func (d *Dispatcher) Unparked() bool { return len(d.toPark) > 0 }

// TakeUpdate returns the changes to parked messages so far, or nil. The driver must commit them,
// and call Updated, before it reads the parked store again.
func (d *Dispatcher) TakeUpdate() *Update {
	u := d.update
	d.update = nil
	return u
}

// Updated says that an update is committed.
func (d *Dispatcher) Updated(u *Update) {
	for _, ref := range u.refs {
		delete(d.loaded, ref)
	}
	for _, k := range u.keys {
		count(d.updating, k, -1)
	}
}

// A Parking is records to park, for one commit.
type Parking struct {
	Change queue.Change
	// Keyed says that the queue's progress must be synced first. Otherwise a crash could repeat a key's
	// delivered messages after its parked ones.
	Keyed bool

	count int
}

// NextParking returns the next records to park, up to about so many bytes, or nil. It returns the
// same ones until Parked is called.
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

// Parked says that the last NextParking is committed.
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
