package routing

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/envelope"
)

// stored packs a message from the sender s into a journal entry, and returns the Lineage that the entry gives it.
func stored(e envelope.Envelope, s Sender) Lineage {
	entry := table.Pack(nil, []envelope.Envelope{e})[0]
	SetSender(&entry, s, &e)
	return new(LineagesOf(&entry)).At(0, true)
}

func TestOnlyAMessageFromNoSiteMayMoveToTheSites(t *testing.T) {
	mayBeSite := func(name string) bool { return name != "pricing" }
	withSites := Table{{Destination: "shops", Topics: []string{"*"}, Sites: roster{"b"}, MayBeSite: mayBeSite}}
	for name, c := range map[string]struct {
		origin string
		sender Sender
		moves  bool
		to     string // the site that a reply to the message is addressed to
	}{
		"a site that is now a primary": {"pricing", Sender{Site, "pricing"}, false, "pricing"},
		"no stored sender":             {"gone/till", Sender{Invited, "gone"}, false, "gone"},
		"an invited primary":           {"pricing", Sender{Invited, "pricing"}, true, ""},
		"a relay that needs no invite": {"gone", Sender{Uninvited, "gone"}, true, ""},
		"an origin that has been cut":  {"pricing/5f3a", Sender{Invited, "pricing-long"}, false, "pricing-long"},
	} {
		t.Run(name, func(t *testing.T) {
			m := envelope.Envelope{ID: "m", Topic: "alarm", Origin: c.origin}
			lineage := stored(m, c.sender)
			assert.Equal(t, c.moves, withSites.ForStored(&m, &lineage).HasSites())

			entry := withSites.ReplyEntry(envelope.Envelope{ID: "r", Origin: "hq"}, Request{&m, lineage}, "api")
			reply := unpack(t, &entry)[0]
			assert.Equal(t, c.to, reply.To)
			lineage = new(LineagesOf(&entry)).At(0, true)
			assert.True(t, withSites.ForStored(&reply, &lineage).HasSites(), "so that it can reach its site later")
		})
	}
}
