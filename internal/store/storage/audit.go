package storage

import (
	"github.com/relay/relay/internal/store/audit"
	"github.com/relay/relay/internal/store/journal"
)

// openAudit opens the list of who changed what. The audit counts toward Limits.MaxBytes, but it is never dropped to
// make room for messages. It has a small share of the room instead: a 64th, from 8 KiB to 32 MiB.
func (d *Dir) openAudit() (*audit.Log, error) {
	return audit.Open(audit.Options{
		Journal: journal.Options{
			FS:       d.opts.FS,
			Dir:      d.path("audit"),
			ReadOnly: d.opts.ReadOnly,
			OnError:  func(error) { d.spendReserve() },
			OnDamage: d.damaged,
		},
		Limits: func() audit.Limits {
			limits := d.Limits()
			return audit.Limits{Age: limits.History, Bytes: min(max(limits.MaxBytes/64, 8<<10), 32<<20)}
		},
		VolumeFull: d.volumeFull,
	})
}
