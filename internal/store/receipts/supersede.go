package receipts

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/routing"
)

// Supersede gives the final state Superseded to new messages that are not stored, because this node already has newer
// values of their keys. It then calls commit, which must move the lane's mark past them. If commit fails, the tracker
// forgets the messages again.
func (t *Tracker) Supersede(sources routing.Sources, commit func() error) error {
	endAs := func(state envelope.State) {
		t.change(sources, func(id uint64, run envelope.Run) { t.lane(id).ends.Set(run, state) })
	}
	endAs(envelope.Superseded)
	err := commit()
	if err != nil {
		endAs(envelope.Unsaid)
	}
	return err
}
