package config

import (
	"slices"
	"strings"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/transport"
)

// checkSites checks a destination that sends to sites. It refuses most settings of a link, because each site opens its
// own connection and sets that connection's limits.
func (l *loader) checkSites(c *Config, path string, d *Destination) {
	l.require(c.Role == Secondary, path+".sites", "only a secondary has sites, since they need its invites")
	for _, pattern := range d.Sites {
		l.require(secure.ValidName(strings.ReplaceAll(pattern, "*", "x")), path+".sites",
			`want a list of invites' names, in which * matches anything, such as ["store-*"]`)
	}

	defaults := new(Config).newDestination()
	rest := d.Link
	rest.Keep = defaults.Keep
	rest.ResendAfter = defaults.ResendAfter
	l.refuseKeys(path, rest, defaults.Link, "another relay, with `to`,", d.Kind)
	l.require(d.Bandwidth == 0, path+".bandwidth", "set it at each site, where it covers both directions")
	l.require(d.StopWhen == nil, path+".stop_when",
		"messages wait for a site for as long as it takes; use Relay-Expires-In or `relay forget` to give up")
}

// checkReceive checks a destination's "receive" setting, which lists the topics that this node fetches from a
// secondary. It also sets d.IsSite.
func (l *loader) checkReceive(c *Config, path string, d *Destination) {
	if d.Kind != KindRelay {
		return
	}
	// A node may have two destinations that send to the same secondary, with two invites for the same name. If either
	// destination has "receive", both must tell the secondary that this node is a site. Otherwise, while the site's
	// stream is down, the secondary would leave the site out of messages that go to all sites.
	d.IsSite = slices.ContainsFunc(c.Destinations, func(other Destination) bool {
		return other.receivesFrom(d.Peers, func(a, b Peer) bool { return a.Token == b.Token || a.URL == b.URL })
	})
	if len(d.Receive) == 0 {
		return
	}

	key := path + ".receive"
	l.checkPatterns(key, d.Receive)
	l.require(len(d.Receive) <= transport.MaxReceive, key, "at most %d patterns", transport.MaxReceive)
	lacksToken := func(p Peer) bool { return p.Token == "" }
	l.require(!slices.ContainsFunc(d.Peers, lacksToken), key,
		"only a site can receive: in to, put the URL that `relay invite` prints at each secondary")
	l.require(len(c.Destinations) > 1, key, "nothing would take what comes down: add a destination with a sink")
	for i := range c.Destinations {
		other := &c.Destinations[i]
		if other == d {
			break
		}
		l.require(!other.receivesFrom(d.Peers, func(a, b Peer) bool { return a.URL == b.URL }), key,
			"destination %s receives from the same secondary, which sends to one stream only: "+
				"list all the topics there", quoteKey(other.Name))
	}
}

// receivesFrom reports whether the destination d fetches messages from any of the given peers. That is so if d has a
// "receive" setting, and one of its own peers is among the given peers. The last argument decides whether two peers are
// equal.
func (d *Destination) receivesFrom(peers []Peer, same func(a, b Peer) bool) bool {
	return len(d.Receive) > 0 && slices.ContainsFunc(d.Peers, func(own Peer) bool {
		return slices.ContainsFunc(peers, func(p Peer) bool { return same(own, p) })
	})
}

// checkRemote checks the setting admin.remote. It also sets the fields Invited and TakesAdmin of each destination.
//
// Only head office may send admin requests. If this node receives from any relay, head office is the relays that it
// receives from. Otherwise head office is the relays that have invited this node.
func (l *loader) checkRemote(c *Config) {
	allowed := c.Admin.Remote == api.RemoteRead || c.Admin.Remote == api.RemoteWrite
	l.require(allowed || c.Admin.Remote == api.RemoteOff, "admin.remote", "want off, read or write")
	receives := slices.ContainsFunc(c.Destinations, func(d Destination) bool { return len(d.Receive) > 0 })

	var offices []Peer // the peers of the destinations that take admin requests
	isOffice := func(p Peer) bool {
		return slices.ContainsFunc(offices, func(office Peer) bool { return office.URL == p.URL })
	}
	for i := range c.Destinations {
		d := &c.Destinations[i]
		hasInvite := slices.ContainsFunc(d.Peers, func(p Peer) bool { return secure.LooksLikeInvite(p.Token) })
		d.Invited = hasInvite || len(d.Receive) > 0
		toHeadOffice := d.Invited && (len(d.Receive) > 0 || !receives)
		d.TakesAdmin = allowed && toHeadOffice && !slices.ContainsFunc(d.Peers, isOffice)
		if d.TakesAdmin {
			offices = append(offices, d.Peers...)
		}
	}
	l.unused(c, allowed && offices == nil, "admin.remote", "no destination has an invite in `to`")
}

// checkSharedInvites checks that a node with auth.share_invites has a group to share its invites with.
func (l *loader) checkSharedInvites(c *Config) {
	if !c.Auth.ShareInvites {
		return
	}
	const key = "auth.share_invites"
	l.require(c.Role == Secondary, key, "only a secondary has invites")
	l.require(c.Dedupe.Redis != "", key, "needs dedupe.redis, through which the group merges its invites")
	// A generated name would be lost with the data directory, and the node could not find its invites again.
	l.require(c.Dedupe.Redis == "" || c.Dedupe.Group != "" || c.Name != "", key,
		"needs dedupe.group, with the same value on every member")
}
