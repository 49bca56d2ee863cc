package dedupe

import (
	"encoding/binary"
	"iter"
	"time"

	"github.com/relay/relay/internal/base/wire"
)

// A Log keeps an embedded store's claims across restarts, as records at rising positions.
// The store makes one call at a time.
type Log interface {
	// Append adds a record at End. The record is synced when Append returns, or at the latest with the next synced
	// commit to the journal of messages. Append keeps no reference to data.
	Append(data []byte) error
	// End returns the position of the next record.
	End() uint64
	// Records yields the records at or after a position. An error is the last thing that it yields.
	Records(from uint64) iter.Seq2[Record, error]
	// Trim frees what it can of the records before a position.
	Trim(before uint64) error
	// Shed frees the oldest part of the log, and returns the position at which the rest begins.
	// It reports false if it freed nothing.
	Shed() (first uint64, ok bool)
}

// A Record is the claims that the store took in one call. Its data is:
//
//	wall         8 bytes: Unix time in milliseconds
//	clock        8 bytes: the store's own time in nanoseconds
//	then, for each claim:
//	key          16 bytes
//	fingerprint  8 bytes
//	epoch        uvarint: exclusive-or with the claim before
//	position     varint: difference from the claim before
type Record struct {
	Position uint64
	Data     []byte
}

// A stamp is one moment on the wall clock and on the store's.
type stamp struct {
	wall  time.Time
	clock time.Duration
}

const (
	stampBytes = 16
	fixedBytes = len(Key{}) + 8 // the size of a claim's key and fingerprint
)

func (s stamp) appendTo(dst []byte) []byte {
	dst = binary.LittleEndian.AppendUint64(dst, uint64(s.wall.UnixMilli()))
	return binary.LittleEndian.AppendUint64(dst, uint64(s.clock))
}

func appendClaim(dst []byte, c *Claim, previous Token) []byte {
	dst = binary.LittleEndian.AppendUint64(append(dst, c.Key[:]...), c.Token.Fingerprint)
	dst = binary.AppendUvarint(dst, c.Token.Epoch^previous.Epoch)
	return binary.AppendVarint(dst, int64(c.Token.Position-previous.Position))
}

// decode appends r's claims to dst, and reports whether r is well formed.
func (r Record) decode(dst []Claim) (stamp, []Claim, bool) {
	if len(r.Data) < stampBytes {
		return stamp{}, dst, false
	}
	at := stamp{
		time.UnixMilli(int64(binary.LittleEndian.Uint64(r.Data))),
		time.Duration(binary.LittleEndian.Uint64(r.Data[8:])),
	}
	var c Claim
	fields := wire.Reader{Rest: r.Data[stampBytes:]}
	for !fields.Done() {
		fixed := fields.Take(uint64(fixedBytes))
		epoch := fields.Uint()
		step := fields.Int()
		if fields.Bad {
			return at, dst, false
		}
		c.Token.Fingerprint = binary.LittleEndian.Uint64(fixed[len(c.Key):])
		c.Key = Key(fixed)
		c.Token.Epoch ^= epoch
		c.Token.Position += uint64(step)
		dst = append(dst, c)
	}
	return at, dst, true
}
