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
	// Append adds a record at the position End. The record may not be on disk yet when Append returns. At the latest,
	// it is synced with the next synced commit to the journal of messages. Append keeps no reference to data.
	Append(data []byte) error
	// End returns the position of the next record.
	End() uint64
	// Records yields the records at or after the position from. It stops after it has yielded an error.
	Records(from uint64) iter.Seq2[Record, error]
	// Trim frees the disk space of the records before the given position. It may keep some of those records.
	Trim(before uint64) error
	// Shed frees the oldest part of the log, and returns the position of the first record that remains. It reports
	// false if it freed nothing.
	Shed() (first uint64, ok bool)
}

// A Record is one entry of a Log. It holds the claims that the store added in one call. Its data is:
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

// A stamp is one moment, as shown by two clocks: the wall clock, and the store's own clock (see Embedded).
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
