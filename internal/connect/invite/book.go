package invite

import (
	"cmp"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
)

// A Book is a set of records, and what they mean. Any number of goroutines may read a Book that nobody changes.
type Book struct {
	records []*record
	byLine  map[string]*record
	tokens  map[string]*token // by hash
	names   map[string]*name  // by name, and by the pattern of a fleet invite
	used    map[string]int    // how many sites each fleet invite has enrolled, by the invite's id

	// others has the lines of the file that are no records: comments, and damaged lines.
	others []string
	// endedLines has the hashes of the tokens that the file marks as ended. See endedPrefix.
	endedLines map[string]bool
}

// A token is the state of one token.
type token struct {
	*record      // the earliest record that has the token's hash
	ended   bool // set if the token is revoked, or is the invite of a rejoin that has been used
	lost    bool // set if the token was enrolled under a name that another member had already given away
}

func (t *token) id() string { return ID(t.Hash) }

// sends reports whether the token lets its holder send and receive.
func (t *token) sends() bool {
	return !t.ended && !t.lost && (t.Kind == api.TokenInvited || t.Kind == api.TokenEnrolled)
}

// A name is the state of one name. A name that is in the book is never free again.
type name struct {
	latest time.Time // of the name's records
	tokens []*token  // those that have not ended
	rejoin *token    // the invite of the last rejoin, or nil
	// given is what operators have allowed the name. It overrides inherited, which comes from a fleet invite.
	given, inherited grant
	enrolled         bool
}

// awaitsRejoin reports whether the name has a rejoin that is neither used nor revoked. The rejoin may have expired.
func (n *name) awaitsRejoin() bool { return n != nil && n.rejoin != nil && !n.rejoin.ended }

// end ends the token with an id, or all of the name's tokens if id is empty.
func (n *name) end(id string) {
	for _, t := range n.tokens {
		t.ended = t.ended || id == "" || id == t.id()
	}
	n.tokens = slices.DeleteFunc(n.tokens, func(t *token) bool { return t.ended })
}

// A grant holds the last values that records have given for what a name may send. Nil means that none has.
type grant struct {
	topics  []string
	inbound *bool
}

func (g *grant) update(topics []string, inbound *bool) {
	if len(topics) > 0 {
		g.topics = topics
	}
	g.inbound = cmp.Or(inbound, g.inbound)
}

// evaluate works out what the book's records mean.
func (b *Book) evaluate() {
	b.tokens = make(map[string]*token, len(b.records))
	b.names = make(map[string]*name, len(b.records))
	b.used = map[string]int{}
	slices.SortFunc(b.records, inOrder)
	for _, r := range b.records {
		b.apply(r)
	}
	for hash := range b.endedLines {
		if t := b.tokens[hash]; t != nil && !t.ended {
			b.names[t.Name].end(t.id())
		}
	}
}

// apply changes the book's state by one record, which is later than the other records of its name.
func (b *Book) apply(r *record) {
	n, known := b.names[r.Name]
	if !known {
		n = new(name)
		b.names[r.Name] = n
	}
	n.latest = r.At
	if r.Kind == kindRevoke {
		n.end(r.ID)
		return
	}
	// A site may enrol the same token at two members that are apart. Only the first record counts, so the second cannot
	// bring a revoked token back.
	if b.tokens[r.Hash] != nil {
		return
	}

	t := &token{record: r}
	b.tokens[r.Hash] = t
	switch r.Kind {
	case api.TokenEnrolled:
		b.applyEnrolment(n, t, known)
	case api.TokenRejoin:
		n.end("")
		n.rejoin = t
		n.given.update(r.Topics, r.Inbound)
	default:
		n.given.update(r.Topics, r.Inbound)
	}
	n.tokens = append(n.tokens, t)
}

// applyEnrolment gives a name to a token that a site made, if the name is new or awaits a rejoin.
func (b *Book) applyEnrolment(n *name, t *token, known bool) {
	switch {
	case n.awaitsRejoin():
		n.end(n.rejoin.id())
	case known:
		t.lost = true
		return
	default:
		b.used[t.Via]++
	}
	n.enrolled = true
	n.inherited.update(t.Topics, t.Inbound)
}

// Sender returns the name as which the token with a hash may send, and the token's id. The name is empty if the token
// may not send.
func (b *Book) Sender(hash string) (name, id string) {
	if t := b.tokens[hash]; t != nil && t.sends() {
		return t.Name, t.id()
	}
	return "", ""
}

// Invited returns, sorted, the names that have a token to send with, or that await a rejoin.
func (b *Book) Invited() (names []string) {
	for text, n := range b.names {
		if n.awaitsRejoin() || slices.ContainsFunc(n.tokens, (*token).sends) {
			names = append(names, text)
		}
	}
	slices.Sort(names)
	return names
}

// Knows reports whether any record has a name, even if its tokens are all revoked.
func (b *Book) Knows(name string) bool { return b.names[name] != nil }

// A Permit says what a name may send, under any of its tokens.
type Permit struct {
	Topics   []string // the patterns of the topics that it may send; nil means all topics
	Inbound  bool     // set if it may pass on inbound webhooks, even if it is in a fleet
	Enrolled bool     // set if it has ever enrolled, which puts it in a fleet
}

// Permit returns what a name may send.
func (b *Book) Permit(name string) Permit {
	n := b.names[name]
	if n == nil {
		return Permit{}
	}
	g := n.inherited
	g.update(n.given.topics, n.given.inbound)
	return Permit{Topics: g.topics, Inbound: g.inbound != nil && *g.inbound, Enrolled: n.enrolled}
}
