package link

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/transport"
)

// report is one step of the task that reports this site's health to head office. It looks at the node's status, and
// sends a report to each address for which the schedule says that one is due.
func (l *Link) report(t *loop.Task) error {
	dest := l.dest
	reports := dest.Spec.Reports
	dest.Tasks.Rest(t, dest.Node.TidyEvery)
	if dest.Tasks.Halting() {
		return nil
	}
	health, err := driver.SubmitApart(dest.Tasks.Context(), dest, reports.Health).Await(t)
	if err != nil {
		return err
	}

	notDue := func(address string) bool { return !reports.Schedule.Due(address, health, time.Now()) }
	due := slices.DeleteFunc(l.headOffices(), notDue)
	l.reportDue = len(due) > 0
	for _, address := range due {
		if l.mayReport() && !dest.Tasks.Halting() {
			l.sendReport(t, address, health)
		}
	}
	return nil
}

// headOffices returns the addresses that get this site's reports: each address with an open stream, and the address
// that gets the link's messages. It also tells the schedule of any new connection to them.
func (l *Link) headOffices() (addresses []string) {
	spec := l.dest.Spec
	for _, subscription := range []*transport.Subscription{spec.Receive, spec.Standby} {
		if subscription == nil {
			continue
		}
		for address, opened := range subscription.Open() {
			spec.Reports.Schedule.Connected(address, opened.String())
			addresses = append(addresses, address)
		}
	}

	// Without a stream, a site counts as connected once a relay has answered one of its batches.
	target := spec.Address()
	if slices.Contains(addresses, target) {
		return addresses
	}
	if l.answeredBy != "" {
		spec.Reports.Schedule.Connected(target, l.answeredBy)
	}
	return append(addresses, target)
}

// mayReport reports whether the link may carry a report now. It may while batches fail, because that is worth
// reporting. But with retry off, a failed link is not tried again until an operator says so.
func (l *Link) mayReport() bool {
	gate := l.dest.Gate
	if l.wantedStreams() != nil {
		return true
	}
	return gate.Allows() && (gate.Failures() == 0 || gate.Policy().Enabled)
}

func (l *Link) sendReport(t *loop.Task, address string, health api.Health) {
	dest := l.dest
	reports := dest.Spec.Reports
	_, err := driver.SubmitApart(dest.Tasks.Context(), dest, func(ctx context.Context) (struct{}, error) {
		report, err := json.Marshal(health)
		if err == nil {
			err = reports.Send(ctx, address, report)
		}
		return struct{}{}, err
	}).Await(t)
	if err != nil {
		dest.Log.Debug("head office did not take this site's report", "target", address, "error", err)
	}
	reports.Schedule.Sent(address, health, time.Now(), err)
	l.budget.count()
}
