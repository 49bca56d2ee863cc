// Package notekey lists the keys of all notes in a data directory. A note is a small value that a journal stores under
// a key, beside its records. Each key's comment says what limits the number of such notes.
//
// All notes are kept in memory, and are copied to the start of each of the journal's files. So the number of notes must
// not grow with the backlog, beyond one note for each chunk of 1,024 positions.
//
// A key that ends in a slash is a prefix. Its comment shows the rest of the key, with these placeholders:
//
//	DEST   a destination's name
//	QUEUE  a destination's name, or DEST:SITE for one of its sites
//	LANE   a sender's lane, in hex
//	SET    a positions.Set: one note for each chunk that has a position
//	MAP    a positions.Map: one SET for each state
//
// The format of each value is described beside the code that writes the value.
package notekey

// The keys of the notes (stored values) about the node itself, in the journal of messages. Each key has one note.
const (
	ID     = "id"     // the data directory's id
	Born   = "born"   // when the data directory was made
	Name   = "name"   // the node's name, if the config gives none
	Alive  = "alive"  // when the dedupe group last heard from the node
	Damage = "damage" // how many damaged ranges the journal has had, and its end position when the last was found
	Probe  = "probe"  // always empty: relay writes it to test whether a failed disk works again
)

// Begun is followed by a random number. It is a key in the audit's journal, and stores the entry of an admin request
// that is running. It is deleted when the request ends, or after the next start.
const Begun = "begun/"

// The keys of the notes (stored values) about a queue, in the journal of messages. When a site is forgotten, the notes
// of its queue are deleted.
const (
	Cursor = "cursor/" // QUEUE: the queue's cursor (its read position) and counts. One for each queue.
	// Done is followed by QUEUE/SET (see the package comment). Its notes list the positions of the finished records
	// after the queue's cursor. A position is removed when the cursor passes it.
	Done = "done/"
	// Reopened is followed by QUEUE/SET. It stores the records that are queued a second time. They are deleted as the
	// queue's cursor (its read position) passes them.
	Reopened    = "again/"
	Lane        = "lane/"        // QUEUE: the lane on which the queue sends. One for each queue.
	Destination = "destination/" // QUEUE: the queue's pause, Retry-After and warnings. One for each queue.

	Requeued = "returned" // the parked messages that were last written back to the journal. One note.
	// Moved is followed by DEST/SET. It stores the records that were moved to the destination DEST because topics
	// changed in the config. It is deleted once no message waits.
	Moved  = "moved/"
	Reply  = "reply/"  // DEST/ID: the outcome of a webhook's call. Deleted once the queue has saved that outcome.
	Leases = "leases/" // DEST/N: an inbox's leases at a stop, 4,096 in a note. Deleted at the next start.
)

// The keys of the notes (stored values) about a queue, in the journal that holds the parked messages.
const (
	// Skipped is followed by QUEUE/SET or QUEUE/total. It stores the records that left the queue because they were
	// parked or discarded. They are deleted as the records are freed.
	Skipped = "left/"
	// Withdrawn is followed by QUEUE/SET. It stores the records that were parked or discarded when the receiver may
	// already have had them. It is deleted at the receiver's next answer.
	Withdrawn = "withdrawn/"
	Ended     = "ended/" // QUEUE: counts of how the queue's parked messages ended. One for each queue.

	ParkedCounters = "parked/counters" // the counts of parked messages. One note.
)

// The keys of the notes (stored values) of a link's ledger, in the journal of messages. The ledger tracks the states of
// the messages that the link has forwarded; see forward.Ledger.
const (
	Kind      = "kind/"      // DEST: whether DEST is a link, and since where, or a sink. One for each destination.
	Ledger    = "ledger/"    // QUEUE: the ledger's counts, and a checksum of its sets. One for each link or site.
	Forwarded = "forwarded/" // QUEUE/LANE.RECEIVER/MAP: the states of unsettled records. Deleted as they settle.
	Lost      = "lost/"      // QUEUE/SET: unsettled records that a receiver lost to damage. Deleted as they settle.
	// Outdated is followed by QUEUE/SET. It stores the unsettled records for which a newer message with the same key
	// exists. They are deleted as they settle.
	Outdated   = "outdated/"
	RemoteEnds = "far-ends/" // QUEUE/MAP: discarded and superseded records. Deleted as they are freed.
	// Unwanted is followed by QUEUE/SET. It stores the messages to all sites that this site did not ask for. They are
	// deleted as the records are freed.
	Unwanted = "passed/"

	Receivers = "receivers/" // QUEUE: the relays that have answered the queue's sends. One for each link or site.
	Budget    = "budget/"    // DEST: how many bytes of its budget a link has used. One for each link.
)

// The keys of the notes (stored values) about sites, in the journal of messages.
const (
	Fleet = "fleet/" // DEST: says that DEST has sites. One for each such destination.
	// Site is followed by DEST:SITE. It stores the journal position at which the site joined, and the topics that the
	// site asks for. Each site has one such note until the site is forgotten.
	Site      = "site/"
	LastHeard = "last-heard/" // SITE: when the site's last stream ended. One for each site, until it is forgotten.
	Health    = "health/"     // SITE: the site's last report of its health. One for each site, until it is forgotten.
	Reported  = "reported"    // the last report that this node, as a site, has sent to head office. One note.
)

// The keys of the notes (stored values) of `keep: state`, in the journal of messages.
const (
	State = "state/" // DEST: the position from which DEST has `keep: state`. One for each such destination.
	// EndedValues is followed by DEST/MAP. It stores the values that were replaced or have expired. They are deleted as
	// the records are freed.
	EndedValues = "ended-values/"
	// Filled is followed by DEST:SITE. It stores which data directory of the site has been given the current values,
	// and of which topics. Each site has at most one such note, until the site is forgotten.
	Filled = "filled/"
	// Newest stores, at a site, the times of the values that came last. Once it has 2 KiB, they move to a journal of
	// their own. One note.
	Newest = "newest"
)

// The keys of the notes (stored values) about messages that other relays have sent here, in the journal of messages.
const (
	Origin = "origin/" // NAME: when the sender with that name was last heard. About 32,768 such notes at most.
	Mark   = "mark/"   // LANE: how far the lane has come. At most 32,768 such notes, plus the lanes in use.
	// Doubted is followed by LANE. It stores a position: damage to the journal may have destroyed the states of the
	// lane's messages before that position. It is deleted with the lane's mark.
	Doubted = "doubted/"

	Replaced = "replaced" // the data directories that senders have lately reported as replaced. One note.

	Unsettled = "owed/" // LANE/QUEUE/MAP: the states of unsettled messages. Deleted as they settle.
	// Ends is followed by LANE/MAP. It stores the final states other than delivered, such as discarded. They are
	// deleted once the sender has freed those messages.
	Ends = "ends/"
	// Aliases is followed by QUEUE/LANE.CHUNK. For up to 1,024 received messages, it stores the record from which each
	// gets its state; see receipts.Alias. It is deleted once those messages are settled.
	Aliases = "aliases/"
)

// The keys of the notes (stored values) of dedupe and of sources, in the journal of messages.
const (
	DedupeCursor = "judged" // the journal position up to which dedupe has checked the records. One note.

	// Duplicate is followed by SET. It stores the records that dedupe found to be duplicates. Its notes, like those
	// under Conflict, Contested and Verdict, are deleted as the records are freed.
	Duplicate = "duplicate/"
	Conflict  = "conflict/"  // SET: the records whose id was already used for a different message
	Contested = "contested/" // SET: the records that another node of the group has claimed, and not yet delivered
	Verdict   = "verdict/"   // DEST/VERDICT/SET: records for which dedupe's decision at the sink DEST is not the node's
	Deliver   = "deliver/"   // SET: the records that dedupe lets through; used only as VERDICT in a Verdict key

	// Claims is followed by POSITION. It stores the newest claims, if dedupe uses the node's disk. Once these notes
	// reach 12 KiB, the claims move to a journal of their own.
	Claims = "claim/at/"

	// Source is followed by a source's name. It stores how many items were taken from the source. After an upgrade from
	// format 2, it also lists the rows that were stored last, until they are deleted. One for each source.
	Source = "source/"
	Book   = "book/" // NAME: the lane of the source with that name; see package tickets. One for each source.
	// OpenTickets is followed by NAME/SET. It stores the positions, on the lane of the source NAME, of the messages
	// whose items are still at the source. They are deleted as the items are.
	OpenTickets = "tickets/"
)
