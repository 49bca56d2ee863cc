package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/memfs"
)

// Where several relays stand in for each other, order and the absence of repeats are promised only among the messages
// that went through the same relays. So the simulation reads each relay's disk to learn which messages it has stored.
// It reads a disk whenever records may be about to be deleted from it, and at the end.

// A directory is one of a relay's data directories. A relay that loses its disk has a new one.
type directory struct {
	host   *host
	losses int32 // how many disks the relay had lost before it got this directory
}

// noteCopies tells the model which messages are in a relay's journal now.
func (h *host) noteCopies() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.noteCopiesOn(h.disk, h.losses.Load())
}

// noteCopiesOn tells the model which messages are in the journal on one of a relay's disks. losses says which disk: how
// many the relay had lost before it.
func (h *host) noteCopiesOn(disk *memfs.FS, losses int32) {
	if !h.hasSiblings {
		return
	}
	j, err := journal.Open(journal.Options{FS: disk.Clone(), Dir: dataDir + "/messages", ReadOnly: true})
	mustRead(err)
	if err != nil {
		return
	}
	defer j.Close()
	stored := map[string]bool{}
	var unpacker envelope.Unpacker
	for entry, err := range j.Scan(journal.Place{Position: j.First()}, j.Head().Position) {
		mustRead(err)
		envelopes, err := unpacker.Unpack(entry.Body)
		mustRead(err)
		for i := range envelopes {
			// Copy the id, because unpacking the next block overwrites it.
			stored[strings.Clone(envelopes[i].ID)] = true
		}
	}
	here := directory{h, losses}
	model := &h.world.model
	model.update(model.find(func(m *message) bool { return stored[m.ID] }), func(m *message) {
		if !slices.Contains(m.copies, here) {
			m.copies = append(m.copies, here)
		}
	})
}

// copiesAt returns the data directories, among those of the given relays, that have stored the message.
func (m *message) copiesAt(hosts []*host) []directory {
	return slices.DeleteFunc(slices.Clone(m.copies), func(d directory) bool { return !slices.Contains(hosts, d.host) })
}

// failedOver reports whether more than one data directory of the given relays has stored the message.
func (m *message) failedOver(hosts []*host) bool { return len(m.copiesAt(hosts)) > 1 }

// wayThrough returns, as text, which data directories of the given relays have stored the message.
func (m *message) wayThrough(hosts []*host) (way string) {
	for _, d := range m.copiesAt(hosts) {
		way += fmt.Sprint(d.host.name, "/", d.losses, " ")
	}
	return way
}
