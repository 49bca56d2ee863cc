package main

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// A payload is a function that generates the payload of message number i, and appends it to b.
type payload func(b []byte, r *rand.Rand, i int) []byte

// order appends a sample payload to b: an order event from a shop, as about 256 bytes of JSON.
func order(b []byte, r *rand.Rand, i int) []byte {
	opening := time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)
	at := opening.Add(time.Duration(i*20+r.IntN(20)) * time.Millisecond)
	const start = `{"event":"order.%s","order_id":"ord_%012x","customer_id":%d,"store":"store-%02d","created_at":"`
	event := pick(r, "created", "paid", "packed", "shipped", "refunded")
	b = fmt.Appendf(b, start, event, r.Int64N(1<<48), 100_000+r.IntN(900_000), r.IntN(40))
	b = at.AppendFormat(b, "2006-01-02T15:04:05.000Z")
	b = append(b, `","items":[`...)
	total := 0
	for range 1 + r.IntN(2) {
		quantity := 1 + r.IntN(4)
		cents := 100 + r.IntN(9900)
		total += quantity * cents
		sku := r.IntN(100_000)
		b = fmt.Appendf(b, `{"sku":"SKU-%05d","qty":%d,"price":%d.%02d},`, sku, quantity, cents/100, cents%100)
	}
	return fmt.Appendf(b[:len(b)-1], `],"total":%d.%02d,"currency":"%s","payment":"%s"}`,
		total/100, total%100, pick(r, "EUR", "USD", "GBP"), pick(r, "card", "cash", "wallet", "voucher"))
}

func pick(r *rand.Rand, words ...string) string { return words[r.IntN(len(words))] }

// reading appends a sample payload to b: a sensor's value, as 20 bytes of JSON.
func reading(b []byte, r *rand.Rand, _ int) []byte {
	return fmt.Appendf(b, `{"s":%d,"t":%d.%02d}`, 1000+r.IntN(9000), 10+r.IntN(30), r.IntN(100))
}

// sentence appends a sample payload to b: about 40 bytes of text.
func sentence(b []byte, r *rand.Rand, _ int) []byte {
	device := pick(r, "door", "pump", "freezer", "gate", "boiler")
	unit := r.IntN(500)
	event := pick(r, "opened", "was reset", "raised an alarm", "passed its check")
	hour := r.IntN(24)
	minute := r.IntN(60)
	cause := pick(r, "the timer", "a key", "remote control")
	return fmt.Appendf(b, "%s %d %s at %02d:%02d by %s", device, unit, event, hour, minute, cause)
}

// orderList returns a generator of payloads. Each payload is a JSON array with just enough order events to reach the
// given size in bytes.
func orderList(size int) payload {
	return func(b []byte, r *rand.Rand, i int) []byte {
		end := len(b) + size
		for b = append(b, '['); len(b) < end; b = append(b, ',') {
			b = order(b, r, i)
		}
		return append(b[:len(b)-1], ']')
	}
}

// noise appends a sample payload to b: 256 random bytes, which do not compress.
func noise(b []byte, r *rand.Rand, _ int) []byte {
	for range 256 {
		b = append(b, byte(r.Uint32()))
	}
	return b
}
