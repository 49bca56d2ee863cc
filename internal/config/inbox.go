package config

// inboxLeases is the largest number of messages that an inbox's workers may have on lease at one time. The config key
// "concurrency" can set a lower limit.
const inboxLeases = 1 << 16

// checkInbox checks an inbox's keys. It also sets concurrency to the default for an inbox, unless that key was given.
func (l *loader) checkInbox(path string, d *Destination) {
	// Of a webhook's config keys, an inbox accepts only concurrency, on_dead and token. So reset these three in a copy
	// of d, and then refuse every webhook key that is still set in the copy.
	rest := *d
	defaults := new(Config).newDestination()
	rest.Concurrency = defaults.Concurrency
	rest.OnDead = defaults.OnDead
	rest.Token = ""
	l.refuseForeignKeys(path, &rest)

	if !l.given(path + ".concurrency") {
		d.Concurrency = inboxLeases
	}
	l.checkLeasing(path, &d.Webhook, inboxLeases)
}

// checkLeasing checks concurrency and on_dead, the config keys that a webhook and an inbox share. The argument "most"
// is the highest allowed concurrency.
func (l *loader) checkLeasing(path string, w *Webhook, most int) {
	l.require(w.Concurrency >= 1 && w.Concurrency <= most, path+".concurrency", "must be from 1 to %d", most)
	l.require(w.OnDead == HoldKey || w.OnDead == Continue, path+".on_dead", "want %s or %s", HoldKey, Continue)
}

func (l *loader) checkInboxAccess(c *Config, path string, d *Destination) {
	if d.Kind != KindInbox {
		return
	}
	l.require(d.Token != "" || !c.asksForToken(), path+".sink",
		"listen needs a token, so this inbox needs one of its own: set the destination's token")
	l.unused(c, true, path+".timeout", "each fetch sets the length of its leases")
	l.unused(c, d.Bandwidth > 0, path+".bandwidth", "an inbox's workers set their own pace; use rate")
}
