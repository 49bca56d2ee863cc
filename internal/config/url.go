package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/relay/relay/internal/connect/mqttconn"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/sink/webhook"
)

// errMalformedURL replaces the errors of net/url, which quote the URL and so could show a secret.
var errMalformedURL = errors.New("not a valid URL; check the host and port, " +
	"and percent-encode any / ? # % or space in a token or password")

// resolve parses d's URLs, and sets d.Kind and the fields that say where d delivers, such as Peers or File. It reports
// a problem and leaves Kind empty if a sink's URL is invalid, or if d does not have exactly one of To, Sink and Sites.
func (l *loader) resolve(path string, d *Destination) {
	if len(d.Sites) > 0 && len(d.To) == 0 && d.Sink == "" {
		d.Kind = KindSites
		return
	}
	if (len(d.To) == 0) == (d.Sink == "") || len(d.Sites) > 0 {
		l.fail(path,
			"want either to, for another relay, or sink, for an application, or sites, "+
				"for relays that this one has invited")
		return
	}
	if d.Sink != "" {
		if err := d.parseSink(); err != nil {
			d.Kind = ""
			l.fail(path+".sink", "%v", err)
		}
		if d.Kind == KindWebhook && !l.given(path+".timeout") {
			d.Timeout = webhook.DefaultTimeout
		}
		return
	}
	d.Kind = KindRelay
	for i, raw := range d.To {
		peer, err := parsePeer(raw)
		if err != nil {
			l.fail(fmt.Sprintf("%s.to[%d]", path, i), "%v", err)
		}
		peer.Token = cmp.Or(peer.Token, d.Token)
		d.Peers = append(d.Peers, peer)
	}
}

func parseHTTP(raw string) (*url.URL, error) {
	if scheme := schemeOf(raw); scheme != "http" && scheme != "https" {
		return nil, errors.New("want a URL that starts with http:// or https://")
	}
	u, err := url.Parse(raw)
	if err != nil || u.Hostname() == "" || !validPort(cmp.Or(u.Port(), "80")) {
		return nil, errMalformedURL
	}
	return u, nil
}

var (
	// notInURL matches each character that RFC 3986 forbids in a path or a query, except the square brackets that web
	// forms use. It also matches a whole escape such as %20, so that the caller can tell an escape from a lone percent
	// sign.
	notInURL    = regexp.MustCompile("%[0-9A-Fa-f]{2}|[^][A-Za-z0-9._~!$&'()*+,;=:@/?-]")
	queryValues = regexp.MustCompile(`=[^&]*`)
)

// requestURL checks an HTTP URL, and percent-encodes what may not appear in its path or query. net/http would send a
// query exactly as written, and one space there makes the whole request invalid.
func requestURL(raw string) (string, error) {
	raw = strings.TrimSpace(raw)
	u, err := parseHTTP(raw)
	if err != nil {
		return "", err
	}
	if strings.Contains(raw, "#") {
		return "", errors.New("a server never sees what follows a # in a URL; write it as %23, or remove it")
	}

	scheme, rest, _ := strings.Cut(raw, "://")
	end := strings.IndexAny(rest+"/", "/?")
	authority := rest[:end]
	target := rest[end:]

	// Refuse a URL whose password may contain a slash. In http://user:12/cd@host the password is "12/cd", but a parser
	// reads "user:12" as the host and port.
	path, query, _ := strings.Cut(target, "?")
	host := u.Hostname()
	surelyHost := host == "localhost" || net.ParseIP(host) != nil || strings.Contains(host, ".") && host == u.Host
	if !surelyHost && strings.Contains(path+queryValues.ReplaceAllString(query, ""), "@") {
		return "", errors.New("the @ after the host makes the URL ambiguous; " +
			"percent-encode any / or ? in a password, or write the @ as %40")
	}

	return scheme + "://" + authority + notInURL.ReplaceAllStringFunc(target, func(match string) string {
		if len(match) == 3 && match[0] == '%' {
			return match
		}
		return url.PathEscape(match)
	}), nil
}

func schemeOf(raw string) string {
	scheme, _, _ := strings.Cut(raw, ":")
	return strings.ToLower(scheme)
}

// parsePeer parses a relay's URL, such as https://TOKEN@host:7080#sha256=PIN.
func parsePeer(raw string) (Peer, error) {
	u, err := parseHTTP(raw)
	switch {
	case err != nil:
		return Peer{}, err
	// An @ after the host means that the token contains an unescaped /, ? or #. The parser has then mistaken the start
	// of the token for the host.
	case strings.Contains(u.Path+u.RawQuery+u.Fragment, "@"):
		return Peer{}, errMalformedURL
	case u.RawQuery != "":
		return Peer{}, errors.New("a relay's URL takes no query; " +
			"a token goes before the host, as in https://TOKEN@host:7080")
	}

	peer := Peer{URL: u.Scheme + "://" + u.Host + strings.TrimRight(u.EscapedPath(), "/"), Token: u.User.Username()}
	if password, ok := u.User.Password(); ok {
		peer.Token += ":" + password
	}
	if !token.MatchString(peer.Token) {
		return Peer{}, errors.New(tokenRule)
	}
	if u.Fragment == "" {
		return peer, nil
	}

	digits, ok := strings.CutPrefix(u.Fragment, "sha256=")
	peer.Pin, err = hex.DecodeString(digits)
	if !ok || err != nil || len(peer.Pin) != sha256.Size {
		return Peer{}, errors.New("want #sha256= and 64 hex digits, as `relay invite` prints; was the URL cut short?")
	}
	if u.Scheme != "https" {
		return Peer{}, errors.New("a URL with a pin must start with https://")
	}
	return peer, nil
}

func (d *Destination) parseSink() (err error) {
	switch scheme := schemeOf(d.Sink); {
	case d.Sink == "stdout":
		d.Kind = KindStdout
	case d.Sink == "inbox":
		d.Kind = KindInbox
	case scheme == "http" || scheme == "https":
		d.Kind = KindWebhook
		d.Sink, err = requestURL(d.Sink)
	case scheme == "file":
		d.Kind = KindFile
		d.File, err = parseFileURL(d.Sink)
	case scheme == "dir":
		d.Kind = KindDir
		err = d.parseFolderURL()
	case strings.HasPrefix(scheme, "redis"):
		d.Kind = KindStream
		d.Stream, err = parseStream(d.Sink)
	case mqttconn.IsURL(d.Sink):
		d.Kind = KindBroker
		_, err = mqttconn.Parse(d.Sink)
	case postgres.IsURL(d.Sink):
		d.Kind = KindTable
		_, err = postgres.Parse(d.Sink)
	default:
		err = errors.New("want https://host/path, redis://host?stream=NAME, postgres://host/database?table=NAME, " +
			"mqtt://host, file:PATH, dir:PATH, inbox or stdout")
	}
	return err
}

func parseFileURL(raw string) (string, error) {
	path, err := parseLocalURL(raw)
	if name := path[strings.LastIndex(path, "/")+1:]; err == nil && strings.Trim(name, ".") == "" {
		return "", errors.New("want the path of a file, such as file:///var/lib/app/inbox.ndjson")
	}
	return filepath.Clean(path), err
}

// parseLocalURL returns the path in a URL such as file:///a/b, file:/a/b or dir:a/b.
func parseLocalURL(raw string) (string, error) {
	scheme, path, _ := strings.Cut(raw, ":")
	if rest, ok := strings.CutPrefix(path, "//"); ok {
		switch host, _, _ := strings.Cut(rest, "/"); host {
		case "", ".", "..":
			path = rest
		case "localhost":
			path = strings.TrimPrefix(rest, host)
		default:
			const format = "write %[1]s:///absolute/path, with three slashes, or %[1]s:relative/path, with none"
			return "", fmt.Errorf(format, scheme)
		}
	}
	decoded, err := url.PathUnescape(path)
	if err != nil || strings.ContainsAny(path, "?#") {
		return "", errors.New("percent-encode any % ? or # in the path")
	}
	if strings.HasPrefix(decoded, "~") {
		return "", errors.New(tildeRule)
	}
	// On Windows, file:///C:/inbox means C:/inbox, with no slash in front.
	if drive := strings.TrimPrefix(decoded, "/"); filepath.VolumeName(drive) != "" {
		decoded = drive
	}
	return decoded, nil
}

func (l *loader) checkRedisURL(path, raw string) {
	if _, err := redisconn.Parse(raw); err != nil {
		l.fail(path, "%v", err)
	}
}

func parseStream(raw string) (name string, err error) {
	target, err := redisconn.Parse(raw)
	if err == nil {
		name, _, err = target.Stream()
	}
	return name, err
}
