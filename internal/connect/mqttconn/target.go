package mqttconn

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
)

// A Target is a broker, as a URL names it: mqtt://USER:PASSWORD@HOST:PORT?client_id=ID, or mqtts:// for TLS.
type Target struct {
	Address  string // the host and port
	TLS      bool
	ClientID string // empty unless the URL gives one

	user, password string
}

// IsURL reports whether a text begins like the URL of a broker.
func IsURL(raw string) bool {
	scheme, _, _ := strings.Cut(strings.ToLower(raw), ":")
	return scheme == "mqtt" || scheme == "mqtts"
}

// Parse reads the URL of a broker. Its errors never quote the URL, which may hold a password.
func Parse(raw string) (Target, error) {
	raw = strings.TrimSpace(raw)
	if !IsURL(raw) {
		return Target{}, errors.New("want a URL that starts with mqtt:// or mqtts://")
	}
	malformed := errors.New("not a valid URL; check the host and port, " +
		"and percent-encode any / ? # % or space in a user name or password")
	u, err := url.Parse(raw)
	if err != nil || u.Hostname() == "" {
		return Target{}, malformed
	}
	query, err := url.ParseQuery(u.RawQuery)
	// With an @ after the host, the parser has taken a user name and the start of a password for the host and port.
	if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return Target{}, malformed
	}
	if strings.Trim(u.Path, "/") != "" || strings.Contains(raw, "#") {
		return Target{}, errors.New("a broker's URL names no topic; a source lists its topics under subscribe, " +
			"and a sink publishes each message under the message's own topic")
	}

	t := Target{TLS: u.Scheme == "mqtts", ClientID: query.Get("client_id"), user: u.User.Username()}
	t.password, _ = u.User.Password()
	port := cmp.Or(u.Port(), t.defaultPort())
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return Target{}, malformed
	}
	t.Address = net.JoinHostPort(u.Hostname(), port)
	return t, t.check(query)
}

func (t Target) check(query url.Values) error {
	for name, values := range query {
		if name != "client_id" || len(values) > 1 {
			return errors.New("the only parameter of a broker's URL is client_id, given once")
		}
	}
	switch {
	case query.Has("client_id") && (t.ClientID == "" || len(t.ClientID) > envelope.MaxName || !isText(t.ClientID)):
		return errors.New("client_id must be 1 to 255 bytes of printable text")
	case !isText(t.user) || len(t.password) > maxText:
		return errors.New("the user name must be printable text, and it and the password at most 65,535 bytes each")
	case t.user == "" && t.password != "":
		return errors.New("a password needs a user name, as in mqtt://user:password@host")
	}
	return nil
}

func (t Target) defaultPort() string {
	if t.TLS {
		return "8883"
	}
	return "1883"
}

// String returns the broker's URL with no secret in it.
func (t Target) String() string {
	if t.TLS {
		return "mqtts://" + t.Address
	}
	return "mqtt://" + t.Address
}

// SameBroker reports whether two targets have the same host and port. All names of this machine's loopback interface
// count as one host. No name is looked up.
func (t Target) SameBroker(other Target) bool { return t.plainAddress() == other.plainAddress() }

func (t Target) plainAddress() string {
	host, port, _ := net.SplitHostPort(t.Address)
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if ip := net.ParseIP(host); ip.IsLoopback() || ip.IsUnspecified() {
		host = "localhost"
	}
	return net.JoinHostPort(host, strings.TrimLeft(port, "0"))
}
