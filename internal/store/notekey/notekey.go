// Package notekey has the key of every note in a data directory, each with what bounds its number.
//
// All notes are in memory, and in the snapshot at the start of each segment. So their number must not grow with
// the backlog, beyond one note for each chunk of 1,024 positions.
//
// A key that ends in a slash is a prefix, and its comment shows what follows:
//
//	DEST   a destination's name
//	QUEUE  a destination's name, or DEST:SITE for one of its sites
//	LANE   a sender's lane, in hex
//	SET    a positions.Set: one note for each chunk that has a position
//	MAP    a positions.Map: one SET for each state
//
// The layout of each value is drawn beside the code that writes it.
package notekey

// The node's own notes, in the journal of messages. There is one of each.
const (
	ID     = "id"     // the data directory's id
	Born   = "born"   // when the directory was made
	Name   = "name"   // the node's name, if the config gives none
	Alive  = "alive"  // when the dedupe group last heard from the node
	Damage = "damage" // how much damage has been found, and where the journal ended then
	Probe  = "probe"  // always empty: writing it tests a disk that has failed
)

// The notes of a queue, in the journal of messages. A forgotten site's notes are deleted.
const (
	Cursor      = "cursor/"      // QUEUE: its cursor and counts. One for each queue.
	Done        = "done/"        // QUEUE/SET: finished records after the cursor. Deleted as the cursor passes them.
	Reopened    = "again/"       // QUEUE/SET: records that are queued a second time. Deleted as the cursor passes them.
	Lane        = "lane/"        // QUEUE: its lane. One for each queue.
	Destination = "destination/" // QUEUE: its pause, Retry-After and warnings. One for each queue.

	Requeued = "returned" // the parked messages of the latest requeue. One note.
	Moved    = "moved/"   // DEST/SET: records that an edit of topics gave to DEST. Deleted once no message waits.
	Reply    = "reply/"   // DEST/ID: the outcome of a webhook's call. Deleted once the queue has saved that outcome.
	Leases   = "leases/"  // DEST/N: an inbox's leases at a stop, 4,096 in a note. Deleted at the next start.
)

// The notes of a queue, in the journal of the parked store.
const (
	Skipped   = "left/"      // QUEUE/SET, and QUEUE/total: parked or discarded records. Deleted as they are freed.
	Withdrawn = "withdrawn/" // QUEUE/SET: records that were skipped while in doubt. Deleted at the next answer.
	Ended     = "ended/"     // QUEUE: how its parked messages have ended. One for each queue.

	ParkedCounters = "parked/counters" // the counts of parked messages. One note.
)

// The notes of a link's ledger, in the journal of messages.
const (
	Kind       = "kind/"      // DEST: whether DEST was last a link or a sink. One for each destination.
	Ledger     = "ledger/"    // QUEUE: its counts, and a checksum of its sets. One for each link or site.
	Forwarded  = "forwarded/" // QUEUE/LANE.RECEIVER/MAP: the states of unsettled records. Deleted as they settle.
	Lost       = "lost/"      // QUEUE/SET: unsettled records that a receiver lost to damage. Deleted as they settle.
	Outdated   = "outdated/"  // QUEUE/SET: unsettled records whose key has a newer one. Deleted as they settle.
	RemoteEnds = "far-ends/"  // QUEUE/MAP: discarded and superseded records. Deleted as they are freed.
	Unwanted   = "passed/"    // QUEUE/SET: broadcasts that a site did not ask for. Deleted as they are freed.

	Receivers = "receivers/" // QUEUE: the relays that have answered. One for each link or site.
	Budget    = "budget/"    // DEST: the bytes that a link has spent. One for each link.
)

// The notes of sites, in the journal of messages.
const (
	Fleet     = "fleet/"      // DEST: says that DEST has sites. One for each such destination.
	Site      = "site/"       // DEST:SITE: where the site joined, and what it asks for. One until it is forgotten.
	LastHeard = "last-heard/" // SITE: when its last stream ended. One until it is forgotten.
)

// The notes about messages that other relays have sent here, in the journal of messages.
const (
	Origin  = "origin/"  // NAME: when a sender was last heard. About 32,768 at most.
	Mark    = "mark/"    // LANE: how far the lane has come. At most 32,768, beside the lanes that are in use.
	Doubted = "doubted/" // LANE: the position before which damage may have taken notes. Deleted with the mark.

	Unsettled = "owed/"    // LANE/QUEUE/MAP: the states of unsettled messages. Deleted as they settle.
	Ends      = "ends/"    // LANE/MAP: ends other than delivery. Deleted once the sender has freed those messages.
	Aliases   = "aliases/" // QUEUE/LANE.CHUNK: the records that a chunk's messages follow. Deleted as they settle.
)

// The notes of dedupe and of sources, in the journal of messages.
const (
	DedupeCursor = "judged" // dedupe's cursor. One note.

	Duplicate = "duplicate/" // SET: the records with this verdict. Deleted as they are freed, like the next three.
	Conflict  = "conflict/"  // SET
	Contested = "contested/" // SET
	Verdict   = "verdict/"   // DEST/VERDICT/SET: the records whose verdict differs at one sink.
	Deliver   = "deliver/"   // SET: used only as a VERDICT in the key above

	Claims = "claim/at/" // POSITION: embedded dedupe's newest claims. They move to their own journal at 12 KiB.
	Source = "source/"   // NAME: an outbox's checkpoint. One for each source.
)
