package mqtt

import (
	"maps"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
)

// outcomes holds what has become of the records that delivery will offer again, by each record's position. The value is
// nil if the broker has taken the record. It never holds much more than one batch.
type outcomes map[uint64]*refusal

// A refusal says why a record must become a dead letter.
type refusal struct {
	reason string
	err    error
}

func (o *outcomes) set(r *envelope.Record, refused *refusal) {
	if *o == nil {
		*o = outcomes{}
	}
	(*o)[r.Mark.Position] = refused
}

// open returns the records that have no outcome yet.
func (o outcomes) open(records []envelope.Record) (open []*envelope.Record) {
	for i := range records {
		if _, known := o[records[i].Mark.Position]; !known {
			open = append(open, &records[i])
		}
	}
	return open
}

// firstRejection returns the rejection of the first record that was refused, or nil.
func (o outcomes) firstRejection(records []envelope.Record) *sink.Rejection {
	for i := range records {
		if refused := o[records[i].Mark.Position]; refused != nil {
			return &sink.Rejection{Index: i, Reason: refused.reason, Err: refused.err}
		}
	}
	return nil
}

// forgetBefore drops the outcomes of the records before a position, which delivery has finished with.
func (o outcomes) forgetBefore(position uint64) {
	maps.DeleteFunc(o, func(p uint64, _ *refusal) bool { return p < position })
}
