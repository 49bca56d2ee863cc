package sim

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

const (
	// progressLimit is how long a message that nothing blocks may take, once it is due.
	progressLimit = time.Minute

	// returnLimit is how long relay may take to notice that a webhook can be reached again.
	returnLimit = 2 * time.Second
)

// outputs returns the messages that arrived through a destination, in one list for each application. The link has two:
// the secondary's file, and the file that it writes after a reload has made it a sink.
func (s *scenario) outputs(d *destination) [][]arrival {
	if d.name == toLink {
		return [][]arrival{s.arrivals(toFile), s.node.lines(convertedFile)}
	}
	return [][]arrival{s.arrivals(d.name)}
}

// missing returns the messages that a destination has not delivered, although nothing blocks them.
func (s *scenario) missing(d *destination) []*message {
	arrived := map[string]bool{}
	for _, a := range slices.Concat(s.outputs(d)...) {
		arrived[a.ID] = true
	}
	return slices.DeleteFunc(
		slices.Clone(s.sent),
		func(m *message) bool { return d.entries[m] == nil || arrived[m.ID] || s.blocked(m, d) },
	)
}

// plusDelay extends a time limit by the time for which a message may be delayed.
func (s *scenario) plusDelay(limit time.Duration) time.Duration {
	if s.has[withDelays] {
		return limit + longestDelay
	}
	return limit
}

// waitForTrial returns how much longer a message may wait because it is queued among many messages whose webhook calls
// hang. Relay tries one of those each second. Only a delayed message ends up among them, if it falls due while they are
// being sent.
func (s *scenario) waitForTrial(m *message, d *destination) time.Duration {
	if d.name != toWebhook || s.hangingRun == nil || m.Delay == "" || m.sequence > s.hangingRun[0].sequence {
		return 0
	}
	return time.Duration(len(s.hangingRun)) * time.Second
}

// awaitProgress checks that every message that nothing blocks arrives in time, while other destinations and messages
// stay stuck.
func (s *scenario) awaitProgress() {
	limit := s.plusDelay(progressLimit)
	began := s.freeTime()
	for _, d := range s.destinations {
		isLate := func(m *message) bool { return s.freeTime() >= began+limit+s.waitForTrial(m, d) }
		missing := s.missing(d)
		for ; len(missing) > 0 && !slices.ContainsFunc(missing, isLate); missing = s.missing(d) {
			time.Sleep(5 * time.Second)
		}
		if len(missing) > 0 {
			status := s.statusOf(d)
			if s.has[withInbox] && d.name == toWebhook && status.Condition.Detail == "storage is full" {
				continue // an inbox worker may have failed these messages at random, and a retry needs room
			}
			s.problem("STARVED", "%s and %d more have not reached %s after %s; it is %s, with %d pending: %s",
				missing[0].ID, len(missing)-1, d.name, limit, status.State, status.Pending, status.Cause)
		}
	}
}

// checkStillStuck checks that each stuck destination has delivered only the one message that was sent before it got
// stuck, and that the status says why.
func (s *scenario) checkStillStuck() {
	// Wait, because after a start the first send needs time to fail.
	s.sleepFree(3 * time.Second)
	for _, d := range s.destinations {
		if d.stuck == "" {
			continue
		}
		if n := len(slices.Concat(s.outputs(d)...)); n != 1 && d.stuck != unanswered {
			s.problem("NOT STUCK", "%s is %s, and has delivered %d messages", d.name, d.stuck, n)
		}
		if status := s.statusOf(d); status.Pending > 0 && status.Cause == "" {
			s.problem(
				"UNEXPLAINED",
				"%s is %s with %d pending, and status gives no cause",
				d.name,
				d.stuck,
				status.Pending,
			)
		}
	}
}

// checkWebhookReturn brings back a webhook that was down, which must then be called at once.
func (s *scenario) checkWebhookReturn() {
	d := s.destination(toWebhook)
	if d.stuck != down || s.has[withInbox] { // skip an inbox: its worker may crash on the first messages
		return
	}
	d.stuck = ""
	waiting := slices.ContainsFunc(s.missing(d), func(m *message) bool { return m.Delay == "" && m.Key == "" })
	before := len(s.webhook.received())
	s.setImpairment(route{s.node.ip, d.ip}, unimpaired)
	s.sleepFree(returnLimit)
	if waiting && len(s.webhook.received()) == before {
		s.problem("UNNOTICED", "the webhook has been back for %s, and has had no message", returnLimit)
	}
}

// watchDisk checks the data directory's size ten times a second, until it is stopped. The size may briefly exceed
// storage.max_bytes by a segment and a commit.
func (s *scenario) watchDisk() (stop func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for ; s.plan.maxBytes != 0 && ctx.Err() == nil; sleep(ctx, 100*time.Millisecond) {
			s.checkDisk(s.plan.maxBytes/16 + s.plan.maxBytes/32)
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// checkDisk checks that the data directory exceeds storage.max_bytes by at most the given size. It checks both the
// files and the status, which also counts the index of parked messages.
func (s *scenario) checkDisk(excess config.Size) {
	if s.plan.maxBytes == 0 {
		return
	}
	if s.plan.maxBytes < 256*config.KiB {
		excess += 48 * config.KiB // allow for the copies of the notes, and the padding, in each segment
	}
	status, err := s.node.status()
	if err != nil && !s.replacing.Load() {
		s.problem("NO STATUS", "%v", err)
	}
	files, err := bytesUnder(s.node.volume(), dataDir)
	// After a power cut the disk cannot be read. The next check sees the disk of the next process.
	if err != nil && !errors.Is(err, memfs.ErrPowerCut) {
		s.problem("NO FILES", "%v", err)
	}
	if max(files, status.Storage.Bytes) > int64(s.plan.maxBytes+excess) {
		s.problem(
			"OVER THE CAP",
			"%d bytes in files and %d in status, under a cap of %d",
			files,
			status.Storage.Bytes,
			s.plan.maxBytes,
		)
	}
}

// checkDiskAtRest gives the node time to free what it can, and then checks that it barely exceeds storage.max_bytes, if
// at all.
func (s *scenario) checkDiskAtRest() {
	if s.plan.maxBytes != 0 {
		s.sleepFree(refusalLimit)
		s.checkDisk(s.plan.maxBytes / 64)
	}
}

// bytesUnder returns the total size of the files beneath a directory. It leaves out the file that only reserves disk
// space, whose size is fixed.
func bytesUnder(disk *memfs.FS, dir string) (int64, error) {
	files, err := disk.ReadDir(dir)
	if err != nil {
		return 0, err
	}
	var total int64
	for _, file := range files {
		size, err := bytesOf(disk, dir, file)
		if err != nil {
			return 0, err
		}
		total += size
	}
	return total, nil
}

func bytesOf(disk *memfs.FS, dir string, file fs.DirEntry) (int64, error) {
	if file.IsDir() {
		return bytesUnder(disk, path.Join(dir, file.Name()))
	}
	info, err := file.Info()
	if err != nil || file.Name() == "reserve" {
		return 0, err
	}
	return info.Size(), nil
}

// checkTotals makes sure that every record is counted once: as pending, dead, forwarded, delivered, a duplicate or
// discarded. A message may be counted twice while it changes state, so a failed check is repeated.
func (s *scenario) checkTotals() {
	s.awaitAnswers()
	for _, d := range s.destinations {
		for tries := 1; ; tries++ {
			status := s.statusOf(d)
			var want bounds
			for m := range d.entries {
				want = want.plus(s.counted(m, d, status.Pending+status.Dead == 0))
			}
			if want.hold(status.Pending + status.Dead + status.Forwarded + status.Delivered) {
				break
			}
			if tries == 3 {
				s.problem(
					"MISCOUNTED",
					"%s has %d pending, %d dead, %d forwarded and %d delivered, which must add up to %+v",
					d.name,
					status.Pending,
					status.Dead,
					status.Forwarded,
					status.Delivered,
					want,
				)
				break
			}
			s.awaitAnswers()
		}
	}
	status := s.node.mustStatus()
	if int(status.Accepted) != s.records {
		s.problem("MISCOUNTED", "%d accepted in status, of %d", status.Accepted, s.records)
	}
	want := s.duplicates
	// A message that moves between destinations may count as a duplicate at each of them.
	if s.has[withMoves] || s.destination(toLink).converted {
		want.most *= len(s.destinations)
	}
	if !want.hold(status.Duplicates) && !s.anyRepeatMayPass() {
		s.problem("MISCOUNTED", "%d duplicates in status, of %+v", status.Duplicates, want)
	}
}

// checkSinks compares every application's messages with what the model expects. Call it once all delivery has ended.
func (s *scenario) checkSinks() (total tally) {
	anywhere := map[*message]int{}
	for _, d := range s.destinations {
		counts := map[*message]int{}
		for _, arrivals := range s.outputs(d) {
			a := s.audit(d.name, s, &total, arrivals)
			for _, problem := range a.problems {
				kind, text, _ := strings.Cut(problem, ": ")
				s.problem(kind, "%s", text)
			}
			for _, m := range s.sent {
				counts[m] += a.count[m]
				anywhere[m] += a.count[m]
				if a.count[m] > 0 && a.count[m] > s.deliveries(m, d).most && !mayRepeatAfterKill(m, d) {
					s.problem("REPEATED", "%s", s.describe(m, d, a.count[m]))
				}
			}
		}
		s.checkArrivals(d, counts, &total)
	}
	for _, m := range s.sent {
		if anywhere[m] == 0 && !s.discarded(m) {
			s.problem("LOST", "%s reached no destination; topic %s, delay %q", m.ID, m.Topic, m.Delay)
		}
	}
	return total
}

func (s *scenario) describe(m *message, d *destination, arrivals int) string {
	return fmt.Sprintf(
		"%s at %s: %d times, not %+v; topic %s, delay %q, %+v",
		m.ID,
		d.name,
		arrivals,
		s.deliveries(m, d),
		m.Topic,
		m.Delay,
		*d.entries[m],
	)
}

// checkArrivals makes sure that a destination has lost nothing, and that status counts what it delivered.
func (s *scenario) checkArrivals(d *destination, counts map[*message]int, total *tally) {
	delivered := 0
	exact := d.name != toLink && (d.name != toWebhook || !s.anyRepeatMayPass())
	for _, m := range s.sent {
		e := d.entries[m]
		if e == nil {
			continue
		}
		want := s.deliveries(m, d)
		total.pairs++
		total.arrived += min(want.least, 1)
		if want.most == 1 && !mayRepeatAfterKill(m, d) {
			total.once++
		}
		if counts[m] < want.least {
			s.problem("LOST", "%s", s.describe(m, d, counts[m]))
		}
		delivered += min(counts[m], want.most)
		// The count of deliveries is not exact after a kill: the webhook may have had a message that the node then
		// moved to another destination.
		exact = exact && !e.inDoubt && (!mayRepeatAfterKill(m, d) || !e.optional)
	}
	if got := s.statusOf(d).Delivered; exact && int(got) != delivered {
		s.problem(
			"MISCOUNTED",
			"%s has %d delivered in status, and made %d distinct deliveries",
			d.name,
			got,
			delivered,
		)
	}
}
