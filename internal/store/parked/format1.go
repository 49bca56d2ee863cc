package parked

import "github.com/relay/relay/internal/store/journal"

// This file is all that the store knows of format 1 of the data directory. It cannot be in package
// migrate, because Open reads the counters before the migration runs.

const (
	// format1Note is the key under which format 1 stored the counters.
	format1Note = "parked/ledger"
	// format1Fields is how many fields an account had in format 1. The last two of today's were missing,
	// so they are zero until the index has been rebuilt.
	format1Fields = 11
)

// format1Counters returns the counters' note of format 1, if there is one, and its fields per account.
func format1Counters(j *journal.Journal) (note []byte, fields int) {
	return j.Note(format1Note), format1Fields
}

// deleteFormat1Counters adds the deletion of format 1's note to a commit that writes today's counters.
func deleteFormat1Counters(j *journal.Journal, notes journal.Notes) {
	if j.Note(format1Note) != nil {
		notes[format1Note] = nil
	}
}
