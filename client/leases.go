package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/relay/relay/transport"
)

const (
	// reportEvery is how often acks and nacks are sent to the relay, while the handler is still working on other
	// messages of the same fetch.
	reportEvery = 100 * time.Millisecond
	// reportGrace is the time allowed for sending the last acks and nacks, after Receive's context has ended and the
	// handler has returned.
	reportGrace = 5 * time.Second
)

// An inbox is one destination of a client's relay.
type inbox struct {
	client      *Client
	destination string
	lease       time.Duration
}

// call posts fields as JSON to one of the inbox's endpoints: fetch, ack, nack or
// extend. It fills in the URL and the body of r.
func (in inbox) call(ctx context.Context, verb string, fields map[string]any, r request) ([]byte, outcome) {
	r.url = in.client.url.JoinPath("v1/inbox", url.PathEscape(in.destination), verb)
	r.contentType = "application/json"
	r.url.RawQuery = ""
	// Encoding cannot fail, because the fields are only strings, numbers and booleans.
	r.body, _ = json.Marshal(fields)
	return in.client.do(ctx, r)
}

// A report is one request about leased messages: an ack (they are done), a nack (they failed or are given back), or an
// extend (their leases must last longer).
type report struct {
	verb   string
	fields map[string]any
}

func (in inbox) report(ctx context.Context, r report) outcome {
	_, o := in.call(ctx, r.verb, r.fields, request{mostBytes: transport.ReceiptBytes})
	return o
}

// A reporter manages the leases of the messages from one fetch, in its own goroutine. It extends each lease until the
// message is handled, and then sends the handler's result to the relay.
type reporter struct {
	inbox
	deliveries []Delivery
	handled    chan struct{} // closed once the handler has finished with these deliveries, or has stopped early

	mu      sync.Mutex
	results []error // the handler's result for each delivery so far, in order
}

// handle runs a handler on each message, until ctx ends.
func (rep *reporter) handle(ctx context.Context, handle Handler) {
	defer close(rep.handled)
	for i := 0; i < len(rep.deliveries) && ctx.Err() == nil; i++ {
		err := errPanicked
		func() {
			defer func() {
				// If the handler fails after ctx has ended, it was interrupted. Do not record that as a failure of the
				// message.
				if err == nil || ctx.Err() == nil {
					rep.mu.Lock()
					defer rep.mu.Unlock()
					rep.results = append(rep.results, err)
				}
			}()
			err = handle(ctx, &rep.deliveries[i])
		}()
	}
}

var errPanicked = errors.New("the handler panicked")

// run sends acks, nacks and lease extensions to the relay until [reporter.handle] has returned. It then gives the
// messages that were not handled back to the inbox.
func (rep *reporter) run(ctx context.Context) error {
	// A handler may keep running after ctx has ended, and needs its lease until it returns. So the requests to the
	// relay use a context that outlives ctx.
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		<-rep.handled
		time.AfterFunc(reportGrace, cancel)
	})()

	tick := time.NewTicker(min(reportEvery, rep.lease/6))
	defer tick.Stop()
	reported := 0
	extended := time.Now()
	over := false
	for !over {
		select {
		case <-rep.handled:
			over = true
		case <-tick.C:
		}

		rep.mu.Lock()
		results := rep.results[reported:]
		rep.mu.Unlock()
		reports := reportsOf(rep.deliveries[reported:], results)
		reported += len(results)
		switch rest := rep.deliveries[reported:]; {
		case len(rest) == 0:
		case over:
			reports = append(reports, report{"nack", map[string]any{"leases": leasesOf(rest), "untried": true}})
		case time.Since(extended) >= rep.lease/3:
			fields := map[string]any{"leases": leasesOf(rest), "lease": rep.lease.String()}
			reports = append(reports, report{"extend", fields})
			extended = time.Now()
		}

		for _, r := range reports {
			if err := rep.client.retry(lasting, func() outcome { return rep.report(lasting, r) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// reportsOf returns one ack for the deliveries that succeeded, and a nack for each that failed.
func reportsOf(deliveries []Delivery, results []error) (reports []report) {
	acked := make([]string, 0, len(results))
	for i, err := range results {
		if err == nil {
			acked = append(acked, deliveries[i].lease)
			continue
		}
		v, _ := errors.AsType[verdict](err)
		fields := map[string]any{
			"leases": leasesOf(deliveries[i : i+1]),
			"error":  fmt.Sprintf("%.1024s", err),
			"dead":   v.dead,
		}
		if v.delay != nil {
			fields["delay"] = v.delay.String()
		}
		reports = append(reports, report{"nack", fields})
	}
	if len(acked) == 0 {
		return reports
	}
	return append([]report{{"ack", map[string]any{"leases": acked}}}, reports...)
}

func leasesOf(deliveries []Delivery) []string {
	leases := make([]string, len(deliveries))
	for i := range deliveries {
		leases[i] = deliveries[i].lease
	}
	return leases
}
