package config

import (
	"slices"
	"strings"

	"github.com/relay/relay/internal/sink/webhook"
)

// OAuth2 holds the client credentials with which the node gets access tokens for a webhook.
type OAuth2 struct {
	TokenURL     string   `key:"token_url,secret"`
	ClientID     string   `key:"client_id,secret"`
	ClientSecret string   `key:"client_secret,secret"`
	Scopes       []string `key:"scopes"`
	// Params are extra fields for the token request, such as audience.
	Params map[string]string `key:"params"`
	// AuthStyle says how the id and the secret are sent, such as webhook.AuthBasic. By default, relay finds that out.
	AuthStyle string `key:"auth_style"`

	// TLS applies to the connection to TokenURL. It uses the destination's CA, certificate and key files.
	TLS ClientTLS
}

func (l *loader) checkOAuth2(path string, d *Destination) {
	o := d.OAuth2
	if o == nil {
		return
	}
	path += ".oauth2"
	var err error
	o.TokenURL, err = requestURL(o.TokenURL)
	if err != nil {
		l.fail(path+".token_url", "%v", err)
	}
	l.require(o.ClientID != "", path+".client_id", "is missing")
	l.require(o.ClientSecret != "" || d.TLS.Cert != "", path+".client_secret", "is missing")
	l.require(d.Headers["Authorization"] == "", path, "sets Authorization, and so does token or headers; keep one")
	styles := []string{webhook.AuthBasic, webhook.AuthBasicRaw, webhook.AuthBody}
	l.require(o.AuthStyle == "" || slices.Contains(styles, o.AuthStyle), path+".auth_style",
		"want one of %s", strings.Join(styles, ", "))
	for name := range o.Params {
		hasOwnKey := slices.Contains([]string{"scope", "client_id", "client_secret"}, name)
		l.require(!hasOwnKey, path+".params", "%s has a key of its own", name)
	}
	o.TLS.inherit(d.TLS)
}
