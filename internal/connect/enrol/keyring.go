package enrol

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/vfs"
)

// A Keyring is the file in which a site keeps the tokens that it has made. It is safe for concurrent use.
//
// A site has one token for each head office, so that one head office cannot pose as the site at another. The token must
// outlast an edit of the config, since head office would refuse a second token for the same name. So the keyring
// recognises a head office by any of its address, its invite and its destination's name.
type Keyring struct {
	fs   vfs.FS
	path string
	site string
	mu   iolock.Mutex // held while the file is read or written
}

// A place is one address of a head office, as the config gives it.
type place struct {
	Destination string `json:"destination"`
	URL         string `json:"url"`
	Invite      string `json:"invite"`        // the hash of the invite's token
	Pin         string `json:"pin,omitempty"` // the hash of the head office's key, in hex, if the config has it
}

// An entry is one line of the file. The newest is last.
type entry struct {
	// Site is the name under which the token was made. A copy of the data directory that runs under another name makes
	// its own token.
	Site string `json:"site"`
	place
	Token string `json:"token"`
}

// NewKeyring returns the keyring of the site with a name. The file at path need not exist.
func NewKeyring(fsys vfs.FS, path, site string) *Keyring {
	return &Keyring{fs: fsys, path: path, site: site}
}

// token returns the site's token for a place, once it is synced. It makes a new token if the keyring has none, or if
// the one that it has is stale.
func (k *Keyring) token(p place, stale string) (string, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	data, err := vfs.ReadFile(k.fs, k.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("cannot read this site's token: %w", err)
	}
	entries := k.parse(string(data))
	e := entry{Site: k.site, place: p, Token: find(entries, p)}
	var added []entry
	if e.Token == "" || e.Token == stale {
		e.Token = rand.Text()
		added = otherAddresses(entries, p, stale)
	}
	added = append(added, e)

	if slices.Contains(entries, e) {
		// An earlier process may have died before it synced the file's name.
		err = k.fs.SyncDir(filepath.Dir(k.path))
	} else {
		text := strings.TrimSpace(string(data))
		for _, a := range added {
			a.Token = e.Token
			line, _ := json.Marshal(a) // strings always have a JSON form
			text += "\n" + string(line)
		}
		err = vfs.WriteFile(k.fs, k.path, []byte(strings.TrimSpace(text)+"\n"))
	}
	if err != nil {
		return "", fmt.Errorf("cannot store this site's token: %w", err)
	}
	return e.Token, nil
}

// parse returns the entries that have this site's name, the newest first. It skips a damaged line.
func (k *Keyring) parse(text string) (entries []entry) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		var e entry
		if json.Unmarshal([]byte(line), &e) == nil && e.Site == k.site && e.Token != "" {
			entries = append(entries, e)
		}
	}
	slices.Reverse(entries)
	return entries
}

// otherAddresses returns the entries that have a stale token for the same head office as p, at its other addresses.
// Those are the addresses that have shared an invite with p's address. The token has ended there too.
func otherAddresses(entries []entry, p place, stale string) (others []entry) {
	for _, other := range entries {
		sharesInvite := func(e entry) bool { return e.URL == p.URL && e.Invite == other.Invite }
		if other.Token == stale && other.URL != p.URL && slices.ContainsFunc(entries, sharesInvite) {
			others = append(others, other)
		}
	}
	return others
}

// find returns the newest token that was used with a place's address or invite. Failing that, it returns the newest
// token of the place's destination, unless the pins show that it was made for another head office. It returns "" if
// there is none.
func find(entries []entry, p place) string {
	i := slices.IndexFunc(entries, func(e entry) bool { return e.URL == p.URL || e.Invite == p.Invite })
	if i < 0 {
		i = slices.IndexFunc(entries, func(e entry) bool {
			return e.Destination == p.Destination && (e.Pin == p.Pin || e.Pin == "" || p.Pin == "")
		})
	}
	if i < 0 {
		return ""
	}
	return entries[i].Token
}
