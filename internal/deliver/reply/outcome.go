package reply

import (
	"errors"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/routing"
)

// An outcome is the result of a message's final webhook call. It is saved in the journal's notes, with these fields:
//
//	home, ref, position, status, delivered (0 or 1)   uvarints
//	error                                             its length, then its text; absent if delivered
type outcome struct {
	Place
	key   string
	reply sink.Reply
}

func (o *outcome) encode() []byte {
	b := wire.Uints(nil, uint64(o.Home), o.Ref, o.Position, uint64(o.reply.Status))
	if o.reply.Outcome == sink.Delivered {
		return wire.Uints(b, 1)
	}
	return wire.Bytes(wire.Uints(b, 0), o.reply.Err.Error())
}

func decodeOutcome(key string, note []byte) outcome {
	r := wire.Reader{Rest: note}
	at := Place{routing.Location(r.Uint()), r.Uint(), r.Uint()}
	o := outcome{at, key, sink.Reply{Outcome: sink.Delivered, Status: int(r.Uint())}}
	if r.Uint() == 0 {
		o.reply.Outcome = sink.Refused
		o.reply.Err = errors.New(r.Text())
	}
	return o
}
