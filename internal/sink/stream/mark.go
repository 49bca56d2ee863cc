package stream

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
)

// noStreamMark stands for a missing mark. In Redis, a mark is its position in 20 decimal digits, a colon, and its hash
// in 16 hexadecimal digits.
const noStreamMark = "00000000000000000000:0000000000000000"

func streamPosition(position uint64) string { return fmt.Sprintf("%020d", position) }

func formatStreamMark(m envelope.Mark) string {
	return fmt.Sprintf("%s:%016x", streamPosition(m.Position), m.Hash)
}

func parseStreamMark(text string, lane uint64) (m envelope.Mark, ok bool) {
	if text == noStreamMark {
		return m, true
	}
	m.Lane = lane
	_, err := fmt.Sscanf(text, "%d:%x", &m.Position, &m.Hash)
	return m, err == nil && formatStreamMark(m) == text
}

// streamMarkPrefix returns the prefix of the keys of a stream's marks. In a Redis Cluster, these keys are in the same
// slot as the stream.
func streamMarkPrefix(stream string) string {
	return "relay:mark:{" + slotTag(stream) + "}:" + stream + ":"
}

// slotTag returns a Redis Cluster hash tag for key. Any other key that contains this tag in braces is in the same slot
// as key.
func slotTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	if !strings.Contains(key, "}") {
		return key
	}
	// Redis computes this key's slot from the whole key. But the key contains "}", so it cannot be used as a tag.
	// Instead, find a number whose text has the same slot. Every slot has such a number below 110,000.
	slot := clusterSlot(key)
	for n := 0; ; n++ {
		if tag := strconv.Itoa(n); clusterSlot(tag) == slot {
			return tag
		}
	}
}

// clusterSlot returns a tag's slot in a Redis Cluster: the low 14 bits of its CRC-16/XMODEM.
func clusterSlot(tag string) uint16 {
	var crc uint16
	for i := range len(tag) {
		crc ^= uint16(tag[i]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return crc % 16384
}
