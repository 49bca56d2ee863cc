package storage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/store/routing"
)

// explain returns an error that names the cause of a shortage, and says what an operator can do.
func (d *Dir) explain(short *shortage) error {
	limits := d.Limits()
	who := ""
	if short.destination != "" {
		who = " for " + describe(short.destination) + ", and the rest is kept for the others"
	}
	if short.volume {
		free, _ := d.opts.FS.Free(d.opts.Path)
		volume := fmt.Sprintf("the volume has %s free and storage.min_free is %s", size(free), size(limits.MinFree))
		use := "relay uses " + size(d.size()) + d.largestUsers()
		wayOut := WayOut(short.destination, "the volume's size")
		return fmt.Errorf("%w%s: %s; %s; free some space, or %s", ErrFull, who, volume, use, wayOut)
	}
	used := d.size() + d.users.Load().reservedBytes()
	use := fmt.Sprintf("%s of storage.max_bytes (%s) is in use%s", size(used), size(limits.MaxBytes), d.largestUsers())
	return fmt.Errorf("%w%s: %s; %s", ErrFull, who, use, WayOut(short.destination, "storage.max_bytes"))
}

// largestUsers returns the end of an error message. It names up to three destinations, or dedupe's claims, that use the
// most disk space. An example is `, with 90 MiB for destination "hook"`.
func (d *Dir) largestUsers() string {
	type share struct {
		who   string
		bytes int64
	}
	shares := []share{{"dedupe's claims", d.Claims.Size()}}
	names := slices.AppendSeq(d.Parked.Destinations(), maps.Keys(d.users.Load().Backlogs))
	for i := range names {
		names[i] = routing.Owner(names[i])
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		shares = append(shares, share{describe(name), d.Bill(name)})
	}
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Compare(b.bytes, a.bytes) })
	var parts []string
	for _, s := range shares[:min(len(shares), 3)] {
		if s.bytes > shares[0].bytes/10 {
			parts = append(parts, size(s.bytes)+" for "+s.who)
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return ", with " + strings.Join(parts, " and ")
}

func describe(destination string) string {
	if destination == routing.Unrouted {
		return "unrouted dead letters"
	}
	return fmt.Sprintf("destination %q", destination)
}

// WayOut returns advice on how an operator can free the disk space that a destination uses. limit is the name of the
// limit that was reached, such as "storage.max_bytes".
func WayOut(destination, limit string) string {
	if destination == "" || destination == routing.Unrouted {
		return "deliver the backlog, drop some with `relay discard` or `relay dead discard`, or raise " + limit
	}
	const commands = "`relay discard --destination %[1]s` or `relay dead discard --destination %[1]s`"
	return fmt.Sprintf("get it delivering, drop some with "+commands+", or raise %s", destination, limit)
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
