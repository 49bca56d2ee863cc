package ordered_test

import (
	"testing"

	"github.com/relay/relay/internal/testkit/scripttest"
)

func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		sender := newSenderRig(s)
		asker := &askerRig{script: s}
		return scripttest.Commands{
			"start":   sender.start,
			"next":    sender.next,
			"send":    sender.send,
			"answer":  sender.answer,
			"fail":    sender.fail,
			"verify":  sender.verify,
			"rewound": sender.rewound,
			"limits":  sender.limits,
			"lane":    sender.showLane,

			"heard":     asker.heard,
			"behind":    asker.behind,
			"holds":     asker.setLanes,
			"round":     asker.round,
			"receivers": asker.show,
			"restart":   asker.restart,
			"forwarded": asker.forwarded,
			"plan":      asker.plan,
		}
	})
}
