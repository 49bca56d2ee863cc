package dispatch

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/store/parked"
)

// maxCrowding is how long one slow key may keep the rest of the queue out of the window.
const maxCrowding = 10 * time.Second

// keys orders the messages of each key.
type keys struct {
	running map[parked.Key][]*Message // in the window; only the first may be leased

	// These keys are blocked in the parked store, though it does not show that yet.
	adding   map[parked.Key]int // how many of their records are on their way there
	updating map[parked.Key]int // how many of their parked messages are getting a new disposition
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

// enqueue puts a message in its turn. If its key is blocked in the parked store, the message is parked too.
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

// setTurns stores the messages of one key. An assignment to a map also replaces the strings of its key.
// These are taken from the first message, so that the map keeps no memory of a message that has left.
func (ks *keys) setTurns(turns []*Message) { ks.running[turns[0].key()] = turns }

// nextOfKey lets the message after m have its turn, or sends the rest of the key to the parked store.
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

// crowds reports whether m's key fills much of the window and, at the pace of m's call, would keep
// the rest of the queue waiting too long. Large messages fill it with few calls.
func (d *Dispatcher) crowds(m *Message, now time.Time) bool {
	window := &d.loads[fromQueue]
	if m.source != fromQueue || m.Content.Key == "" || d.unread == 0 || d.hasRoom(fromQueue) {
		return false
	}
	rest := len(d.running[m.key()]) - 1
	calls := min(uint64(rest)+d.unread, 2*ReadCount)
	return rest > window.count/4 && now.Sub(m.began) > maxCrowding/time.Duration(calls)
}

// follow has a message wait in the parked store, from where its key goes on in order.
func (d *Dispatcher) follow(m *Message) {
	if m.queued() {
		d.setAside(m, parked.Message{State: parked.Behind, Keyed: true})
		return
	}
	d.drop(m)
	delete(d.loaded, m.Content.Ref)
}

// unqueueAll takes messages that are not leased out of their keys' turns.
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
