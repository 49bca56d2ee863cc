package dedupe

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/redis/go-redis/v9"
)

// In Redis, a claim's key is a prefix followed by the bytes of the Key. Its value is the Token's three numbers.
const (
	prefix     = "relay:"
	tokenBytes = 24

	slabClaims = 1024 // the most claims in one pipeline
)

func (c *Claim) redisKey() string { return prefix + string(c.Key[:]) }

func (t Token) appendTo(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint64(dst, t.Epoch)
	dst = binary.BigEndian.AppendUint64(dst, t.Position)
	return binary.BigEndian.AppendUint64(dst, t.Fingerprint)
}

func parseToken(value string) (Token, bool) {
	if len(value) != tokenBytes {
		return Token{}, false
	}
	b := []byte(value)
	return Token{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:]), binary.BigEndian.Uint64(b[16:])}, true
}

// A slab is the reusable memory of one pipeline of SET commands. The commands' arguments are converted to interface
// values only once, which saves allocations. They point to bytes that each use of the slab overwrites.
type slab struct {
	keys     [slabClaims][len(prefix) + len(Key{})]byte
	tokens   [slabClaims][tokenBytes]byte
	args     [slabClaims][6]any
	commands [slabClaims]redis.BoolCmd
	queue    [slabClaims]redis.Cmder
}

func newSlab(ttl time.Duration) *slab {
	s := new(slab)
	px := any(milliseconds(ttl))
	for i := range slabClaims {
		copy(s.keys[i][:], prefix)
		s.args[i] = [...]any{"set", s.keys[i][:], s.tokens[i][:], "nx", "px", px}
		s.queue[i] = &s.commands[i]
	}
	return s
}

func (s *slab) fill(ctx context.Context, claims []Claim) []redis.Cmder {
	for i := range claims {
		copy(s.keys[i][len(prefix):], claims[i].Key[:])
		claims[i].Token.appendTo(s.tokens[i][:0])
		s.commands[i] = *redis.NewBoolCmd(ctx, s.args[i][:]...)
	}
	return s.queue[:len(claims)]
}
