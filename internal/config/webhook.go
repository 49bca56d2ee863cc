package config

import (
	"net/http"
	"slices"

	"github.com/relay/relay/internal/sink/webhook"
)

func (l *loader) checkWebhook(path string, w *Webhook) {
	l.checkLeasing(path, w, 4096)
	for _, status := range w.SuccessOn {
		l.require(status >= 200 && status <= 599, path+".success_on", "want HTTP statuses from 200 to 599")
	}

	succeeds := func(status int) bool { return slices.Contains(w.SuccessOn, status) }
	if !l.given(path + ".dead_on") {
		w.DeadOn = slices.DeleteFunc(w.DeadOn, succeeds)
	}
	for _, status := range w.DeadOn {
		l.require(status >= 300 && status <= 599, path+".dead_on", "want HTTP statuses from 300 to 599")
		l.require(!succeeds(status), path+".dead_on", "%d is in success_on too", status)
	}

	for _, rule := range w.Allow {
		l.require(rule == webhook.AllowHeaders || allowRule.MatchString(rule), path+".allow",
			`want a method and a path, such as "PUT /orders/*", or %q`, webhook.AllowHeaders)
	}
	for _, secret := range w.SigningSecrets {
		err := webhook.CheckSigningSecret(secret)
		l.require(err == nil, path+".signing_secrets", "%v", err)
	}
}

// checkHeaders checks a webhook's headers. It also puts their names in canonical form, and adds the destination's token
// as the Authorization header.
func (l *loader) checkHeaders(path string, d *Destination) {
	headers := map[string]string{}
	if d.Token != "" {
		headers["Authorization"] = "Bearer " + d.Token
	}
	for name, value := range d.Headers {
		name = http.CanonicalHeaderKey(name)
		if err := webhook.CheckHeader(name, value); err != nil {
			l.fail(path+".headers", "%v", err)
		} else if _, twice := headers[name]; twice {
			l.fail(path+".headers", "%s is set twice (token sets Authorization)", name)
		}
		headers[name] = value
	}
	d.Headers = headers
}
