package config

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source/folder"
)

// SourceDir is the kind of source that sends the files of a folder.
const SourceDir SourceKind = "dir"

// DoneDelete is the value of Folder.Done that deletes a delivered file.
const DoneDelete = "delete"

// leastPartBytes keeps a part's metadata from outweighing its payload.
const leastPartBytes = 1 * KiB

// Folder is a folder whose files are sent.
type Folder struct {
	Dir   string `key:"dir"`
	Topic string `key:"topic"`
	// Done is DoneDelete, or the folder to which a delivered file is moved. It has no default.
	Done string `key:"done"`
	// QuietFor is how long a file must have been unchanged before it is read. Default 2 s.
	QuietFor time.Duration `key:"quiet_for"`
	// PartBytes is the size of the messages into which a file is cut. Default 256 KiB.
	PartBytes Size `key:"part_bytes"`
}

var folderKind = sourceKind{
	kind:       SourceDir,
	section:    func(s *SourceEntry) any { return s.Folder },
	check:      (*loader).checkFolder,
	describe:   describeFolder,
	keepsItems: true,
	onlyTopic:  func(s *SourceEntry) string { return s.Topic },
}

func (l *loader) checkFolder(c *Config, path string, s *SourceEntry) {
	if !l.given(path + ".quiet_for") {
		s.QuietFor = 2 * time.Second
	}
	if !l.given(path + ".part_bytes") {
		s.PartBytes = min(envelope.PartBytes, c.Limits.MessageBytes)
	}
	l.require(s.PartBytes >= min(leastPartBytes, c.Limits.MessageBytes) && s.PartBytes <= c.Limits.MessageBytes,
		path+".part_bytes", "must be from 1KiB up to limits.message_bytes")
	l.require(s.Dir != "", path+".dir", "want the path of a folder")
	l.require(!strings.HasPrefix(s.Dir, "~"), path+".dir", tildeRule)
	l.require(!strings.HasPrefix(s.Done, "~"), path+".done", tildeRule)
	// A mistyped "delete" must not make a folder of that name.
	l.require(s.Done == DoneDelete || strings.ContainsAny(s.Done, `/\`), path+".done",
		"say what becomes of a delivered file: %s, or the path of a folder to move it to, such as ./sent", DoneDelete)
	if s.Topic == "" {
		l.fail(path+".topic", "want the topic under which the files are sent")
	} else {
		l.checkProduced(c, path+".topic", s.Topic, nil)
	}
	if s.Dir != "" {
		l.refuseOwnFiles(c, path, s)
	}
}

// refuseOwnFiles reports a problem if a source would send, and then remove, files that relay itself needs or writes.
func (l *loader) refuseOwnFiles(c *Config, path string, s *SourceEntry) {
	refuse := func(what, name string) {
		l.require(
			name == "" || !sends(s.Dir, name),
			path+".dir",
			"%s is in this folder, so its files would be sent too; "+
				"move it out, or give it a name that begins with a dot",
			what,
		)
	}
	refuse("the data directory", c.DataDir)
	refuse("the config file", l.src.File)
	refuse("the invites file", c.Auth.InvitesFile)
	l.require(!sends(c.DataDir, s.Dir), path+".dir", "must not be in the data directory")
	if s.Done != DoneDelete {
		refuse("the folder of `done`", s.Done)
	}
	for i := range c.Destinations {
		d := &c.Destinations[i]
		refuse("the file of destination "+quoteKey(d.Name), d.File)
		// A folder that a sink fills may feed a source. But the files must not come back to that sink.
		loops := d.Folder != "" && d.takes(s.Topic) && (sends(s.Dir, d.Folder) || sends(d.Folder, s.Dir))
		l.require(!loops, path+".dir", "destination %s writes these files back into this folder", quoteKey(d.Name))
	}
	for i := range c.Sources {
		if other := &c.Sources[i]; other != s {
			refuse("the folder of source "+quoteKey(cmp.Or(other.Name, DefaultName)), other.Dir)
		}
	}
}

// sends reports whether a source on the folder root would find the file or folder at name.
func sends(root, name string) bool {
	relative, err := filepath.Rel(realPath(root), realPath(name))
	elements := strings.Split(filepath.ToSlash(relative), "/")
	return err == nil && (relative == "." || !slices.ContainsFunc(elements, folder.Ignored))
}

// realPath returns an absolute path with no symbolic link in the part of it that exists.
func realPath(name string) string {
	name, _ = filepath.Abs(name)
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	if parent := filepath.Dir(name); parent != name {
		return filepath.Join(realPath(parent), filepath.Base(name))
	}
	return name
}

func describeFolder(_ *Config, s *SourceEntry, row func(label, value string)) {
	row("dir", s.Dir)
	row("topic", s.Topic)
	row("done", s.Done)
}

// parseFolderURL reads a sink's URL of the form dir:PATH or dir:PATH?replace=true.
func (d *Destination) parseFolderURL() error {
	location, query, _ := strings.Cut(d.Sink, "?")
	d.Replace = query == "replace=true"
	if !d.Replace && query != "" && query != "replace=false" {
		return errors.New("the only parameter of a folder is ?replace=true; percent-encode any ? in its path")
	}
	var err error
	d.Folder, err = parseLocalURL(location)
	if err == nil && d.Folder == "" {
		return errors.New("want the path of a folder, such as dir:/srv/photos")
	}
	d.Folder = filepath.Clean(d.Folder)
	return err
}
