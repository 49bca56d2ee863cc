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
	// Done is the key prefix for the positions of the records after a queue's cursor that are already delivered or
	// parked. The rest of the key is QUEUE/SET. A position is removed when the cursor passes it.
	Done = "done/"
	// Reopened is the key prefix for the positions of the records that are queued a second time. The rest of the key is
	// QUEUE/SET. The positions are deleted as the queue's cursor passes them.
	Reopened    = "again/"
	Lane        = "lane/"        // QUEUE: the lane on which the queue sends. One for each queue.
	Destination = "destination/" // QUEUE: the queue's pause, Retry-After and warnings. One for each queue.

	Requeued = "returned" // the parked messages that were last written back to the journal. One note.
	// Moved is the key prefix for the positions of the records that were moved to a destination because topics changed
	// in the config. The rest of the key is DEST/SET. The notes are deleted once no message waits.
	Moved  = "moved/"
	Reply  = "reply/"  // DEST/ID: the outcome of a webhook's call. Deleted once the queue has saved that outcome.
	Leases = "leases/" // DEST/N: an inbox's leases at a stop, 4,096 in a note. Deleted at the next start.
)

// The keys of the notes (stored values) about a queue, in the journal that holds the parked messages.
const (
	// Skipped is the key prefix for the positions of the records that left a queue because they were parked or
	// discarded. The rest of the key is QUEUE/SET or QUEUE/total. The positions are deleted as the records are freed.
	Skipped = "left/"
	// Withdrawn is the key prefix for the positions of the records that were parked or discarded when the receiver may
	// already have had them. The rest of the key is QUEUE/SET. The notes are deleted at the receiver's next answer.
	Withdrawn = "withdrawn/"
	Ended     = "ended/" // QUEUE: counts of how the queue's parked messages ended. One for each queue.

	ParkedCounters = "parked/counters" // the counts of parked messages. One note.
)

// The keys of the notes (stored values) of a link's ledger, in the journal of messages. The ledger tracks the states of
// the messages that the link has forwarded.
const (
	// DEST: whether DEST is a sink, or a link and from which position. One for each.
	Kind      = "kind/"
	Ledger    = "ledger/"    // QUEUE: the ledger's counts, and a checksum of its sets. One for each link or site.
	Forwarded = "forwarded/" // QUEUE/LANE.RECEIVER/MAP: the states of unsettled records. Deleted as they settle.
	Lost      = "lost/"      // QUEUE/SET: unsettled records that a receiver lost to damage. Deleted as they settle.
	// Outdated is the key prefix for the positions of the unsettled records for which a newer message with the same key
	// exists. The rest of the key is QUEUE/SET. The positions are deleted as the records settle.
	Outdated   = "outdated/"
	RemoteEnds = "far-ends/" // QUEUE/MAP: discarded and superseded records. Deleted as they are freed.
	// Unwanted is the key prefix for the positions of the broadcasts that a site did not ask for. The rest of the key
	// is QUEUE/SET. The positions are deleted as the records are freed.
	Unwanted = "passed/"

	Receivers = "receivers/" // QUEUE: the relays that have answered the queue's sends. One for each link or site.
	Budget    = "budget/"    // DEST: how many bytes of its budget a link has used. One for each link.
)

// The keys of the notes (stored values) about sites, in the journal of messages.
const (
	Fleet = "fleet/" // DEST: says that DEST has sites. One for each such destination.
	// Site is the key prefix for the journal position at which a site joined, and the topics that the site asks for.
	// The rest of the key is DEST:SITE. Each site has one such note until the site is forgotten.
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
	// Doubted is the key prefix for a position on a lane. Damage to the journal may have destroyed the states of the
	// lane's messages before that position. The rest of the key is LANE. The note is deleted with the lane's mark.
	Doubted = "doubted/"

	Replaced = "replaced" // the data directories that senders have lately reported as replaced. One note.

	Unsettled = "owed/" // LANE/QUEUE/MAP: the states of unsettled messages. Deleted as they settle.
	// Ends is the key prefix for received messages' final states other than delivered, such as discarded. The rest of
	// the key is LANE/MAP. The states are deleted once the sender has freed those messages.
	Ends = "ends/"
	// Aliases is the key prefix for the aliases of up to 1,024 received messages: the record from which each gets its
	// state. The rest of the key is QUEUE/LANE.CHUNK. The note is deleted once those messages are settled.
	Aliases = "aliases/"
)

// The keys of the notes (stored values) of dedupe and of sources, in the journal of messages.
const (
	DedupeCursor = "judged" // the journal position up to which dedupe has checked the records. One note.

	// Duplicate is the key prefix for the positions of the records that dedupe found to be duplicates. The rest of the
	// key is SET. These notes, like those of the other verdicts, are deleted as the records are freed.
	Duplicate = "duplicate/"
	Conflict  = "conflict/"  // SET: the records whose id was already used for a different message
	Contested = "contested/" // SET: the records that another node of the group has claimed, and not yet delivered
	Verdict   = "verdict/"   // DEST/VERDICT/SET: records whose verdict at the sink DEST differs from the usual one
	Deliver   = "deliver/"   // SET: the records that dedupe lets through; used only as VERDICT in a Verdict key

	// Claims is the key prefix for the newest claims, if dedupe uses the node's disk. The rest of the key is a
	// position. Once these notes reach 12 KiB, the claims move to a journal of their own.
	Claims = "claim/at/"

	// Source is the key prefix for how many items were taken from a source. The rest of the key is the source's name.
	// After an upgrade from format 2, the note also lists the rows that were stored last, until they are deleted. There
	// is one for each source.
	Source = "source/"
	Book   = "book/" // NAME: the lane of the source with that name; see package tickets. One for each source.
	// Subscriptions is the key prefix for the topic filters that a source's session at an MQTT broker has. The rest of
	// the key is the source's name. There is one for each such source.
	Subscriptions = "subscriptions/"
	// OpenTickets is the key prefix for the positions, on a source's lane, of the messages whose items are still at the
	// source. The rest of the key is NAME/SET. The positions are deleted as the items are.
	OpenTickets = "tickets/"
)
