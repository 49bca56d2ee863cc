package dedupe

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTableAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// Start near the end of 32 bits, so that the row numbers in the index wrap around during the test.
	const first = math.MaxUint32 - 10000
	table := table{seed: maphash.MakeSeed(), grain: time.Second, first: first, end: first}
	rows := map[uint64]Claim{}
	latest := map[Key]uint64{}
	forget := func(from, to uint64) {
		for n := from; n < to; n++ {
			if key := rows[n].Key; latest[key] == n {
				delete(latest, key)
			}
		}
	}
	for round := range 60 {
		start := table.end
		for range random.IntN(3000) {
			c := Claim{Token: Token{random.Uint64N(100) / 99, table.end << random.Uint64N(2), random.Uint64()}}
			binary.BigEndian.PutUint32(c.Key[:], random.Uint32N(30000))
			at := table.find(&c.Key)
			n, held := latest[c.Key]
			if held != (at.slot != nil) || held && table.token(*at.slot) != rows[n].Token {
				t.Fatalf("round %d: the table and the map differ on %v", round, c.Key)
			}
			rows[table.end] = c
			latest[c.Key] = table.end
			table.put(at, &c, 0, 0)
		}
		switch random.IntN(6) {
		case 0:
			forget(start, table.end)
			table.truncate(start)
		case 1:
			until := min(table.first+random.Uint64N(10000), table.end)
			forget(table.first, until)
			table.dropWhile(func(*run) bool { return table.first < until })
		}
	}

	table.dropWhile(func(*run) bool { return true })
	require.LessOrEqual(t, len(table.chunks), 4)
	for _, s := range table.index {
		require.Zero(t, s.used)
		require.LessOrEqual(t, len(s.slots), minSlots)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(appendClaim(stamp{}.appendTo(nil), &Claim{Token: Token{1, 2, 3}}, Token{}))
	f.Add(make([]byte, stampBytes+fixedBytes+1))
	f.Fuzz(func(t *testing.T, data []byte) {
		at, claims, _ := Record{Data: data}.decode(nil)
		again := at.appendTo(nil)
		previous := Token{}
		for _, c := range claims {
			again = appendClaim(again, &c, previous)
			previous = c.Token
		}
		_, decoded, ok := Record{Data: again}.decode(nil)
		require.True(t, ok)
		require.Equal(t, claims, decoded)
	})
}
