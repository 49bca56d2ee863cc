package sitehealth

import (
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/wire"
)

// Notes are the notes of the journal of messages.
type Notes interface {
	Note(key string) []byte
	SetNote(key string, value []byte)
}

// encode returns a report as the note under notekey.Health or notekey.Reported. Numbers are uvarints, and a string is
// its length and its bytes:
//
//	at (Unix ms, or 0), full (0 or 1), dead, storage bytes, max bytes, free bytes, version, remote,
//	and then the destination and the cause of each stuck destination
func encode(h api.Health) []byte {
	full := uint64(0)
	if h.Full {
		full = 1
	}
	note := wire.Uints(nil, uint64(max(h.At.UnixMilli(), 0)), full, h.Dead, h.StorageBytes, h.MaxBytes, h.FreeBytes)
	note = wire.Bytes(wire.Bytes(note, h.Version), h.Remote)
	for _, s := range h.Stuck {
		note = wire.Bytes(wire.Bytes(note, s.Destination), s.Cause)
	}
	return note
}

// decode returns the report in a note, or nil if the note is missing or malformed.
func decode(note []byte) *api.Health {
	r := wire.Reader{Rest: note}
	h := &api.Health{Stuck: []api.Stuck{}}
	h.At = time.UnixMilli(int64(r.Uint())).UTC()
	h.Full = r.Uint() == 1
	h.Dead = r.Uint()
	h.StorageBytes = r.Uint()
	h.MaxBytes = r.Uint()
	h.FreeBytes = r.Uint()
	h.Version = r.Text()
	h.Remote = r.Text()
	for r.More() {
		h.Stuck = append(h.Stuck, api.Stuck{Destination: r.Text(), Cause: r.Text()})
	}
	if !r.Done() {
		return nil
	}
	return h
}
