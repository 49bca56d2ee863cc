package dispatch

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/store/parked"
)

// maxCrowding is how long the messages of one slow key may fill the dispatcher's memory, and so keep the later messages
// of the queue from being read.
const maxCrowding = 10 * time.Second

// keys orders the messages of each key.
type keys struct {
	running map[parked.Key][]*Message // each key's messages in memory, in order; only the first may be leased

	// adding and updating list the keys that are blocked by a parked message whose change is not committed yet. The
	// parked store cannot tell that these keys are blocked.
	adding   map[parked.Key]int // for each key, how many records are waiting to be written to the parked store
	updating map[parked.Key]int // for each key, how many parked messages have a change of state that is not stored
}

func newKeys() keys {
	return keys{running: map[parked.Key][]*Message{}, adding: map[parked.Key]int{}, updating: map[parked.Key]int{}}
}

func count(counts map[parked.Key]int, k parked.Key, change int) {
	counts[k] += change
	if counts[k] == 0 {
		delete(counts, k)
	}
}

// busy reports whether a message of a key is anywhere in the dispatcher.
func (ks *keys) busy(k parked.Key) bool {
	return ks.running[k] != nil || ks.adding[k]+ks.updating[k] > 0
}

// enqueue puts a message behind the earlier messages of its key, or makes it ready for a lease if there are none.
// blocked says that the key has a parked message. In that case m is parked too.
func (d *Dispatcher) enqueue(m *Message, blocked bool) {
	if m.Content.Key == "" {
		d.makeRunnable(m)
		return
	}
	k := m.key()
	if blocked || d.updating[k] > 0 || (m.queued() && d.adding[k] > 0) {
		d.follow(m)
		return
	}
	turns := d.running[k]
	turns = append(turns, m)
	d.setTurns(turns)
	if len(turns) == 1 {
		d.makeRunnable(m)
	}
}

// setTurns stores the ordered list of one key's messages. In Go, an assignment to a map also replaces the strings in
// the map's key. setTurns takes those strings from the first message in the list, so that the map does not keep alive
// the memory of a message that has left.
func (ks *keys) setTurns(turns []*Message) { ks.running[turns[0].key()] = turns }

// nextOfKey removes m from the front of its key's list, and makes the key's next message ready for a lease. If block is
// set, it parks all the key's remaining messages instead.
func (d *Dispatcher) nextOfKey(m *Message, block bool) {
	if m.Content.Key == "" {
		return
	}
	k := m.key()
	rest := d.running[k]
	rest[0] = nil
	rest = rest[1:]
	if len(rest) > 0 && !block {
		d.setTurns(rest)
		d.makeRunnable(rest[0])
		return
	}
	delete(d.running, k)
	for _, follower := range rest {
		d.follow(follower)
	}
}

// crowds reports whether m's key holds up the other keys. Two things must be true. The key's messages fill much of the
// window (the messages held in memory). And if each call took as long as m's call, the unread messages would wait
// longer than maxCrowding. With large messages, a few are enough to fill the window.
func (d *Dispatcher) crowds(m *Message, now time.Time) bool {
	window := &d.loads[fromQueue]
	if m.source != fromQueue || m.Content.Key == "" || d.unread == 0 || d.hasRoom(fromQueue) {
		return false
	}
	rest := len(d.running[m.key()]) - 1
	calls := min(uint64(rest)+d.unread, 2*ReadCount)
	return rest > window.count/4 && now.Sub(m.began) > maxCrowding/time.Duration(calls)
}

// follow makes m wait in the parked store, behind the earlier messages of its key. The key's messages are later loaded
// from there in order.
func (d *Dispatcher) follow(m *Message) {
	if m.queued() {
		d.setAside(m, parked.Message{State: parked.Behind, Keyed: true})
		return
	}
	d.drop(m)
	delete(d.loaded, m.Content.Ref)
}

// unqueueAll removes the messages in out, which must not be leased, from the ordered lists of their keys. A message
// that becomes the first of its key is made ready for a lease.
func (d *Dispatcher) unqueueAll(out map[*Message]bool) {
	for k, turns := range d.running {
		first := turns[0]
		turns = slices.DeleteFunc(turns, func(m *Message) bool { return out[m] })
		if len(turns) == 0 {
			delete(d.running, k)
			continue
		}
		d.setTurns(turns)
		if turns[0] != first {
			d.makeRunnable(turns[0])
		}
	}
}
