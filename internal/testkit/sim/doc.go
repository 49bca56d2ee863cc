// Package sim tests relay's promises on whole systems. It holds only tests.
//
// Real nodes run under testing/synctest, on memfs and on a network in memory, between producers and
// models of a webhook, a table and Redis. A test injects faults, heals them, demands that everything
// drains and that space comes back, and then compares what the sinks hold with what was accepted.
//
//	go test ./internal/testkit/sim                                       a quick, fixed sample
//	go test ./internal/testkit/sim -run Simulation -seeds 2000           seeds 1 to 2000, of each kind
//	go test ./internal/testkit/sim -run OfFaults -seed 17 -v             one seed, with its history
//	go test ./internal/testkit/sim -run OfFeatures -features stuck,cap   only those features, to narrow a failure
//	go test ./internal/testkit/sim -run Sweep -sweep                     a fault at every filesystem call
//
// # Every seed
//
// A seed is the number from which one simulation makes its random choices. It chooses how long syncs take. Under some
// seeds a sync may stall for over a second, so that the node's periodic maintenance runs during a commit. The checks of
// relay's speed do not count that time. A seed also chooses how much a connection buffers before its writer blocks.
//
// After a fault, the checks are relaxed only for the messages that the fault can affect. Each kind of seed must check a
// minimum amount, so relaxing too many checks fails the test. The journals' notes are counted too, and these failures
// are reported:
//
//	STALE HEALTH   all has drained, and a head office has no report of a connected shop, or one of trouble
//	NOTES GROW     beside a backlog, a node has more notes than its queues, lanes and chunks explain
//	NOTES LEFT     a node has drained and freed its records, and keeps notes about them
//
// # Seeds of faults
//
// These seeds break networks, disks and processes while several producers send. Odd seeds are strict: they have one
// secondary, and no restore, clone, rollback, damage or clock jump. They check that each sink has every message that a
// primary lists as delivered. That check runs before the faults are healed, and also between faults once a bit has
// flipped.
//
// # Seeds of features
//
// These give one primary several destinations, and combine stuck destinations, a small cap, delays,
// keys, poison, config edits, operator commands and kills. They check progress as well as safety:
//
//	STARVED        a message that nothing blocks took over a minute, or longer within a run of calls that hang
//	REFUSED        a topic whose destinations hold nothing got 503 for 15 s
//	NOT FREED      a discard made no room
//	OVER THE CAP   the data directory passed storage.max_bytes
//	UNNOTICED      a webhook came back, and had no call for 2 s
//	MISCOUNTED     status disagrees with what was routed, discarded and delivered
//	SEARCH         a paged search listed a record twice, or not at all
//
// # Seeds of topologies, and of sites
//
// These build chains, rings, standbys, load balancers, and head offices with shops. They wipe, replace,
// restore, damage and retire the relays that receive, under small caps, delays, dead letters and
// keep: latest, over both carriers. After each step they compare the senders with the applications:
//
//	NOT DELIVERED  a sender lists as delivered what an application does not have
//	NO COPY        a sender has let go of such a message, and does not count it as having one copy
//	OVERWRITTEN    under keep: latest, an older message of a key arrived last
//
// Each seed also adds some features, each of which has a file. The flag -with picks them, as in -with budget,forget.
// Once the faults are healed, a feature may probe for progress:
//
//	HELD BACK      budget: a link waits for a budget for a message that has expired
//	NO FAILOVER    prefer-first: a link stays with a first relay that refuses batches; NO RETURN is the reverse
//	LATE RESEND    two-addresses: a wiped relay is taken for a sibling
//	STUCK          max-pending: a full ring does not drain
//	POISONED       dying-workers: a message that kills workers fails its batch more than once
//	LEASED TWICE   dying-workers: a clean stop ends a lease
//	LEAKED         forget: a shop gets another shop's message; LEAKED REPLY is the reply to one
//	REMEMBERED     forget: head office keeps notes or totals of the shop
//	LOCKED OUT     enrolment: a shop is told to rejoin, although neither end has lost a disk
//	WRONG TOKENS   enrolment: the head offices do not come to list exactly the tokens that the shops have
//	ADMITTED       enrolment: a token that has ended works, or a fleet invite sends, or enrols past its uses
//
// The features renames, replicas and lost-invites need only the checks that every seed has.
//
// A repeated or reordered message fails the test, unless a limit stated in the docs allows it for that message. Where
// relays stand in for each other, the model reads from their disks which of them stored each message.
//
// # Seeds of tables
//
// These are seeds of topologies or of sites, whose first tier is one to three replicas on a model of an outbox table.
// They have the same features and faults. They also kill and wipe the reader, cut the database off, commit late, roll
// back, insert bad rows, lock rows, and truncate or restore the table. A takeover excuses no change of order.
//
//	DELETED        a row was deleted before every application had its message, and nobody discarded the message
//	ROWS LEFT      a row stays in the table, and is not a dead letter's
//
// # Seeds of state
//
// These publish values under keep: state to one or two head offices, directly or through another relay. They wipe,
// restore and crash both the offices and the shops, damage the offices, invite shops late, and change the topics that
// a shop asks for. At the end they wipe every shop once more.
//
//	OVERWRITTEN    a shop's sink has a value after a newer one
//	STALE          a shop lacks the newest value of a key, although an office has it
//	UNSETTLED      every shop has every value, and some relay still waits
//
// # Seeds of folders
//
// These send the files of a ship's folder to folders on the ship, on shore and at sites, while files are added and
// replaced. They also wipe and damage data directories, and delete the parts that a sink has. Beside the files, the
// ship records readings under drop_oldest.
//
//	PARTIAL        a sink's folder shows bytes that no file ever had
//	LET GO         a file has left the ship, and some sink does not have it
//	FILES LEFT     a file never leaves the ship
//	READINGS       a reading came twice or out of order, or is missing and does not count as dropped
//
// # Limits
//
// A seed fixes the topology, the traffic and the faults. It does not fix the order of goroutines or
// relay's own jitter, so a failure may need -count to show again.
//
// All nodes in a simulation share one virtual clock. So the clock jumps only while every node is down, and for all
// nodes together. Of the filesystem's calls, only syncs take time. The clock stands still while a goroutine waits for a
// sync.Mutex. So if code syncs, writes to a connection or sleeps while it holds a sync.Mutex, the simulation hangs
// until -timeout. Such code needs a lock from package iolock.
package sim
