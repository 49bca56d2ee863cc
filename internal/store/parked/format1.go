package parked

import "github.com/relay/relay/internal/store/journal"

// This file has all the store's code for format 1, an older format of the data directory. The code cannot be in package
// migrate, because Open reads the counters before the migration runs.

const (
	// format1Note is the key of the journal note in which format 1 of the data directory stored the counters.
	format1Note = "parked/ledger"
	// format1Fields is how many fields the type account had in format 1 of the data directory. The last two of the
	// current fields were missing, so they are zero until the index has been rebuilt.
	format1Fields = 11
)

// format1Counters returns the journal note in which format 1 of the data directory stored the counters, or nil. It also
// returns how many fields the note has for each destination.
func format1Counters(j *journal.Journal) (note []byte, fields int) {
	return j.Note(format1Note), format1Fields
}

// deleteFormat1Counters adds to notes a deletion of the counters that format 1 of the data directory stored, if they
// still exist. Call it for a commit that writes the counters in the current format.
func deleteFormat1Counters(j *journal.Journal, notes journal.Notes) {
	if j.Note(format1Note) != nil {
		notes[format1Note] = nil
	}
}
