package migrate

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/scripttest"
)

// format1Note builds a destination's progress note in format 1, from a line of a test script. The note counts one byte
// for each message.
func format1Note(l scripttest.Line) []byte {
	number := func(key string) uint64 { return uint64(l.Int(key)) }
	note := wire.Uints(
		nil,
		number("lane"),
		number("paused"),
		number("position"),
		number("position"),
		number("position"),
		number("skipped"),
		number("skipped"),
		number("delivered"),
		number("skip_hash"),
		number("delivered_parked"),
		number("duplicates_parked"),
	)
	note = wire.Uints(wire.Bytes(wire.Uints(note, 1), "hq"), 0, number("position"), number("through"))
	var previous uint64
	for _, open := range l.Input {
		position := uint64(open.Int("position"))
		note = wire.Uints(note, position-previous, uint64(open.Int("attempts")))
		previous = position
	}
	return note
}

// TestScripts tests the conversion of single notes. Whole data directories of the first release are tested in
// internal/node.
func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		n := scripttest.NewNode(s)
		return n.Commands(scripttest.Commands{
			// The script command "progress DESTINATION" stores a progress note in format 1. Each line of its input is
			// one unfinished record.
			"progress": func(l scripttest.Line) {
				s.Must(
					n.Dir.Messages.Append(
						journal.Commit{Notes: journal.Notes{format1Progress + l.Word(): format1Note(l)}},
					),
				)
			},
			"migrate": func(scripttest.Line) {
				s.Say("notes of format 1: %d", len(n.Dir.Messages.Notes(format1Progress)))
				s.OK(Dir(n.Dir))
			},

			// The script command "converted DESTINATION" prints the destination's progress after the conversion.
			"converted": func(l scripttest.Line) {
				j := n.Dir.Messages
				name := l.Word()
				q := n.Queues.Queue(name)
				read := n.NextRead(name)
				read.Form = queue.Items
				b, err := q.Read(s.Context(), read)
				s.Must(err)
				paused := string(j.Note(notekey.Destination+name)) == string((&driver.State{Paused: true}).Encode())
				lane := ordered.LoadLane(j, name)
				s.Say(
					"lane %d, acknowledged to %d, skip hash %d, paused: %t",
					lane.ID(),
					lane.Acked()["hq"].Last,
					q.Cursor().SkipHash,
					paused,
				)
				for _, item := range b.Items {
					s.Say("%s: attempts=%d", item.ID, item.Attempts)
				}
			},
		})
	})
}

func TestTheParkedCountersOfFormat1AreConvertedOnce(t *testing.T) {
	j, err := journal.Open(journal.Options{FS: memfs.New(), Dir: "/parked"})
	require.NoError(t, err)
	defer j.Close()
	counters := func(fields ...uint64) []byte {
		note := wire.Uints(nil, 7, 8)
		for _, destination := range []string{"file", "hook"} {
			note = wire.Uints(wire.Bytes(note, destination), fields...)
		}
		return note
	}
	old := counters(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)
	converted := counters(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 0, 0)
	j.SetNote(format1Counters, old)
	ParkedLog(j)
	assert.Equal(t, converted, j.Note(notekey.ParkedCounters))
	assert.Nil(t, j.Note(format1Counters))

	newer := counters(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)
	j.SetNotes(journal.Notes{format1Counters: old, notekey.ParkedCounters: newer})
	ParkedLog(j)
	assert.Equal(t, newer, j.Note(notekey.ParkedCounters), "an old note that damage brings back replaces nothing")
	assert.Nil(t, j.Note(format1Counters))
}
