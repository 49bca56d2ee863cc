package transport

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

// A POST and a stream carry the same bodies. Numbers are uvarints, and times are in milliseconds. A string is its
// length and its bytes. A list is its count and its items.
//
//	a batch    lane, from, to, hash, an unused 0, backlog, heartbeat, sender,
//	           a list of (receiver, position), a list of block lengths, the blocks,
//	           node, flags (1: known, 2: receives, 4: values),
//	           the distance from After to from plus one or else 0, After's hash if it is set,
//	           the distance from freed to from, the positions as a string of envelope.Runs, current,
//	           a list of gone, a list of queries (receiver, lane, first, length, digest), the sender's clock
//	an ack     taken, the previous mark's lane, position and hash, receiver,
//	           since, age, skew (signed), group, a list of receipts
//	a receipt  lane, from, a list of (length, state)
const (
	maxLinkBlocks = 1 << 19
	maxReceivers  = 1 << 14
	maxGone       = 64
	// maxRunBytes is the size limit of a batch's list of positions (envelope.Runs) in encoded form. It also limits the
	// memory that the decoded list takes.
	maxRunBytes = 1 << 18

	// MaxQueries is the most requests for receipts (envelope.Query) that one batch may carry.
	MaxQueries = 64

	maxMilliseconds = math.MaxInt64 / uint64(time.Millisecond)
)

func appendEnds(dst []byte, from uint64, to envelope.Mark) []byte {
	return wire.Uints(dst, to.Lane, from, to.Position, to.Hash)
}

func readEnds(r *wire.Reader) (from uint64, to envelope.Mark) {
	to.Lane = r.Uint()
	from = r.Uint()
	to.Position = r.Uint()
	to.Hash = r.Uint()
	return from, to
}

// batchParts encodes a batch as a list of byte slices, to be sent in order. The first slice begins with head. Each
// block of messages is one slice of the list, and is not copied.
func batchParts(head []byte, b *envelope.Batch, blocks []envelope.Block) [][]byte {
	head = wire.Uints(appendEnds(head, b.From, b.To), 0, b.Backlog, milliseconds(b.Heartbeat))
	head = wire.Uints(wire.Bytes(head, b.Sender), uint64(len(b.Acked)))
	for _, receiver := range slices.Sorted(maps.Keys(b.Acked)) {
		head = wire.Uints(wire.Bytes(head, receiver), b.Acked[receiver])
	}

	head = wire.Uints(head, uint64(len(blocks)))
	parts := make([][]byte, 1, len(blocks)+3)
	for _, block := range blocks {
		head = wire.Uints(head, uint64(len(block)))
		parts = append(parts, block)
	}
	parts[0] = head

	tail := wire.Uints(make([]byte, 0, 64), b.Node, bit(b.Known)|bit(b.Receives)<<1|bit(b.Values)<<2)
	if b.After == (envelope.Mark{}) {
		tail = append(tail, 0)
	} else {
		tail = wire.Uints(tail, b.From-b.After.Position+1, b.After.Hash)
	}
	tail = wire.Bytes(wire.Uints(tail, b.From-min(b.Freed, b.From)), b.Positions.Append(nil, b.From))
	tail = wire.Uints(wire.Bytes(tail, b.Current), uint64(len(b.Gone)))
	for _, id := range b.Gone {
		tail = wire.Bytes(tail, id)
	}
	tail = wire.Uints(tail, uint64(len(b.Queries)))
	for _, q := range b.Queries {
		tail = wire.Uints(wire.Bytes(tail, q.Receiver), q.Lane, q.First, q.Len(), q.Digest)
	}
	return append(parts, wire.Uints(tail, uint64(max(time.Now().UnixMilli(), 0))))
}

// readBatch decodes a batch's body. The batch's Blocks share memory with the reader's bytes. The batch's Skew is set to
// the difference between the receiver's and the sender's clocks, plus the time that the body took to arrive.
func readBatch(r *wire.Reader) (*envelope.Batch, error) {
	b := &envelope.Batch{}
	b.From, b.To = readEnds(r)
	r.UpTo(1) // skip a field of the format that is not used
	b.Backlog = r.Uint()
	b.Heartbeat = readDuration(r)
	b.Sender = readName(r)
	for n := r.UpTo(maxReceivers); n > 0 && !r.Bad; n-- {
		if b.Acked == nil {
			b.Acked = map[string]uint64{}
		}
		receiver := readName(r)
		b.Acked[receiver] = r.Uint()
	}
	b.Blocks = readBlocks(r)
	readTail(r, b)
	if !r.Done() || !isText(b.Sender) {
		return nil, errBadFrame
	}
	return b, nil
}

// readTail reads the last fields of an encoded batch into b. These fields come after the blocks of messages.
func readTail(r *wire.Reader, b *envelope.Batch) {
	b.Node = r.Uint()
	flags := r.UpTo(7)
	b.Known = flags&1 != 0
	b.Receives = flags&2 != 0
	b.Values = flags&4 != 0
	if distance := r.UpTo(b.From + 1); distance > 0 {
		b.After = envelope.Mark{Lane: b.To.Lane, Position: b.From - (distance - 1), Hash: r.Uint()}
	}
	b.Freed = b.From - r.UpTo(b.From)

	var count uint64
	for _, block := range b.Blocks {
		count += uint64(block.Count())
	}
	var ok bool
	if encoded := r.Take(r.UpTo(maxRunBytes)); len(encoded) > 0 {
		b.Positions, ok = envelope.ParseRuns(encoded, b.From, b.To.Position)
		r.Bad = r.Bad || !ok || b.Positions.Len() != count || b.To.Lane == 0
	}

	b.Current = readName(r)
	for n := r.UpTo(maxGone); n > 0 && !r.Bad; n-- {
		b.Gone = append(b.Gone, readName(r))
	}
	for n := r.UpTo(MaxQueries); n > 0 && !r.Bad; n-- {
		q := envelope.Query{Receiver: readName(r), Lane: r.Uint()}
		q.First = r.UpTo(envelope.MaxPosition)
		q.End = q.First + r.UpTo(envelope.MaxPosition-q.First)
		q.Digest = r.Uint()
		b.Queries = append(b.Queries, q)
	}
	b.Skew = time.Since(time.UnixMilli(int64(r.UpTo(maxMilliseconds)))).Truncate(time.Millisecond)
}

func appendAck(dst []byte, a *envelope.Ack) []byte {
	dst = wire.Bytes(wire.Uints(dst, bit(a.Taken), a.Previous.Lane, a.Previous.Position, a.Previous.Hash), a.Receiver)
	dst = binary.AppendVarint(wire.Uints(dst, a.Since, milliseconds(a.Age)), a.Skew.Milliseconds())
	dst = wire.Uints(dst, a.Group, uint64(len(a.Receipts)))
	for i := range a.Receipts {
		dst = appendLinkReceipt(dst, &a.Receipts[i])
	}
	return dst
}

// readAck decodes the body of the acknowledgement for the batch sent. It returns an error if the acknowledgement has a
// receipt that sent.Queries did not ask for.
func readAck(r *wire.Reader, sent *envelope.Batch) (envelope.Ack, error) {
	a := envelope.Ack{
		Taken:    r.UpTo(1) == 1,
		Previous: envelope.Mark{Lane: r.Uint(), Position: r.Uint(), Hash: r.Uint()},
		Receiver: readName(r),
	}
	a.Since = r.Uint()
	a.Age = readDuration(r)
	a.Skew = time.Duration(r.Int()) * time.Millisecond
	a.Group = r.Uint()
	for n := r.UpTo(MaxQueries); n > 0 && !r.Bad; n-- {
		a.Receipts = append(a.Receipts, readLinkReceipt(r))
	}
	if !r.Done() || a.Receiver == "" || !isText(a.Receiver) {
		return envelope.Ack{}, errBadFrame
	}
	for i := range a.Receipts {
		receipt := &a.Receipts[i]
		asksForReceipt := func(q envelope.Query) bool {
			sameLane := q.Receiver == a.Receiver && q.Lane == receipt.Lane
			return sameLane && q.First == receipt.From && receipt.End() <= q.End
		}
		if !slices.ContainsFunc(sent.Queries, asksForReceipt) {
			where := fmt.Sprintf("lane %x, from %d to %d", receipt.Lane, receipt.From, receipt.End())
			return envelope.Ack{}, fmt.Errorf("%w: %s", errForeignReceipt, where)
		}
	}
	return a, nil
}

var errForeignReceipt = errors.New("it has a receipt that this receiver was not asked for")

func appendLinkReceipt(dst []byte, receipt *envelope.Receipt) []byte {
	dst = wire.Uints(dst, receipt.Lane, receipt.From, uint64(len(receipt.Spans)))
	first := receipt.From
	for _, s := range receipt.Spans {
		dst = wire.Uints(dst, s.End-first, uint64(s.State))
		first = s.End
	}
	return dst
}

func readLinkReceipt(r *wire.Reader) envelope.Receipt {
	receipt := envelope.Receipt{Lane: r.Uint(), From: r.UpTo(envelope.MaxPosition)}
	for n := r.UpTo(envelope.MaxSpans); n > 0 && !r.Bad; n-- {
		length := r.UpTo(envelope.MaxPosition - receipt.End())
		state := envelope.State(r.UpTo(uint64(envelope.Lost)))
		receipt.Spans = append(receipt.Spans, envelope.Span{End: receipt.End() + length, State: state})
		r.Bad = r.Bad || length == 0
	}
	r.Bad = r.Bad || len(receipt.Spans) == 0
	return receipt
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func milliseconds(d time.Duration) uint64 { return uint64(max(d.Milliseconds(), 0)) }

func readDuration(r *wire.Reader) time.Duration {
	return time.Duration(r.UpTo(maxMilliseconds)) * time.Millisecond
}

func readName(r *wire.Reader) string { return string(r.Take(r.UpTo(envelope.MaxName))) }

func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl) }

// readBlocks reads a batch's blocks of encoded messages. The input has a list of the blocks' lengths, and then the
// blocks.
func readBlocks(r *wire.Reader) []envelope.Block {
	count := r.UpTo(min(maxLinkBlocks, uint64(len(r.Rest))))
	lengths := *r
	for range count {
		r.Uint()
	}
	blocks := slices.Grow([]envelope.Block(nil), int(count))
	for range count {
		blocks = append(blocks, r.Take(lengths.Uint()))
	}
	return blocks
}
