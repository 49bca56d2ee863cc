// Package demo generates the activity for "relay dev --demo": a shop's messages, sent over a link that fails and
// recovers.
//
// Only the shop and the link's failures are simulated. The messages go through the real client and real nodes.
package demo

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/relay/relay/client"
)

// The demo's link works for the duration upFor, fails for the duration downFor, and repeats. During each outage the
// shop sends price offers ("quotes"), which expire after the duration quoteLife. They expire before the outage ends, so
// they become dead letters.
const (
	upFor     = 15 * time.Second
	downFor   = 20 * time.Second
	quoteLife = 5 * time.Second
	quotes    = 3 // how many price offers the shop sends in each outage
)

// Run sends a simulated shop's messages to the primary at url, until ctx ends. Meanwhile it repeatedly breaks and
// restores the given link.
func Run(ctx context.Context, url string, link *Link, log *slog.Logger) error {
	c, err := client.New(url)
	if err != nil {
		return err
	}
	defer c.Close()
	return play(ctx, c.Send, link, log)
}

func play(ctx context.Context, send sendFunc, link *Link, log *slog.Logger) error {
	s := &shop{send: send, orders: 1000}
	for {
		err := s.trade(ctx, upFor)
		if err == nil {
			err = outage(ctx, s, link, log)
		}
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("the demo's shop cannot send: %w", err)
		}
	}
}

func outage(ctx context.Context, s *shop, link *Link, log *slog.Logger) error {
	log.Info("demo: cutting the link; see 'relay status' or the primary's dashboard", "for", downFor)
	restore := link.cutUntil()
	defer restore()

	for range quotes {
		if err := s.trade(ctx, time.Second); err != nil {
			return err
		}
		if _, err := s.send(ctx, s.quote()); err != nil {
			return err
		}
	}
	if err := s.trade(ctx, downFor-quotes*time.Second); err != nil {
		return err
	}
	log.Info("demo: healing the link; some quotes have expired, so try 'relay dead list' and 'relay dead replay --all'")
	return nil
}
