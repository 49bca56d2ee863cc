// Package state decides which value of a key is the newest, for `keep: state`. A value is a broadcast that has a key.
// Its topic and key together name it, whatever its origin. A value with an empty payload is a delete.
//
// At head office, a [Set] knows which of the journal's records are the current values of one destination. The values
// stay where they were stored, so the set holds no payload. At a site, a [Guard] remembers the time of each key's
// newest value, because two head offices may send the same key in any order.
//
// Invariants:
//   - A key has at most one current value in a Set. A value that has ended never becomes current again.
//   - A value's end reaches the disk before any later record of its key can be freed.
//   - A Guard remembers a value if, and only if, the commit that stores the value has succeeded.
//
// Everything is safe for concurrent use.
package state

import (
	"time"

	"github.com/relay/relay/envelope"
)

// KeepDeletes is how long a delete is kept as a value.
const KeepDeletes = 30 * 24 * time.Hour

// IsValue reports whether a message is a value, if its destination has `keep: state`.
func IsValue(m *envelope.Envelope) bool { return m.Key != "" && m.To == "" }
