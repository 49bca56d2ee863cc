package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/relay/relay/client"
)

// meanGap is the average time between two customers of the simulated shop.
const meanGap = 600 * time.Millisecond

type sendFunc func(context.Context, client.Message) (id string, err error)

type shop struct {
	send   sendFunc
	orders int // the last order's number
}

// trade sends the messages of customers who arrive at random times, for the duration d.
func (s *shop) trade(ctx context.Context, d time.Duration) error {
	for closing := time.After(d); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-closing:
			return nil
		case <-time.After(time.Duration(rand.ExpFloat64() * float64(meanGap))):
		}
		for _, m := range s.sale() {
			if _, err := s.send(ctx, m); err != nil {
				return err
			}
		}
	}
}

type product struct {
	sku   string
	cents int
}

func pick[T any](choices ...T) T { return choices[rand.N(len(choices))] }

func anyProduct() product {
	return pick(product{"coffee-250g", 790}, product{"oat-milk-1l", 229}, product{"rye-loaf", 385},
		product{"olive-oil-500ml", 1150}, product{"eggs-12", 449}, product{"dark-chocolate", 275})
}

// sale returns the messages of one customer's visit.
func (s *shop) sale() []client.Message {
	s.orders++
	order := fmt.Sprint("order-", s.orders)
	p := anyProduct()
	quantity := 1 + rand.N(4)
	till := 1 + rand.N(3)
	method := pick("card", "card", "cash", "voucher")
	messages := []client.Message{
		message("orders.created", order, `{"order":%q,"till":%d,"sku":%q,"quantity":%d}`, order, till, p.sku, quantity),
		message("orders.paid", order, `{"order":%q,"cents":%d,"method":%q}`, order, p.cents*quantity, method),
	}
	if rand.N(8) == 0 {
		messages = append(messages, message("stock.low", p.sku, `{"sku":%q,"left":%d}`, p.sku, rand.N(6)))
	}
	return messages
}

// quote returns a price offer that expires if it is not delivered within quoteLife.
func (s *shop) quote() client.Message {
	p := anyProduct()
	m := message("quotes.offered", "", `{"sku":%q,"quantity":24,"cents":%d}`, p.sku, p.cents*20)
	m.ExpiresIn = quoteLife
	return m
}

func message(topic, key, format string, args ...any) client.Message {
	return client.Message{
		Topic:       topic,
		Key:         key,
		ContentType: "application/json",
		Data:        fmt.Appendf(nil, format, args...),
	}
}
