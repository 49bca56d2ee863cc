package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAFolderHasItsDefaults(t *testing.T) {
	c := load(t, "name: ship\nsources: [{dir: /spool, topic: t, done: delete}]\n"+
		"destinations: [{sink: 'dir:///srv/my%20photos/?replace=true'}]")
	assert.Equal(t, Folder{"/spool", "t", DoneDelete, 2 * time.Second, 256 * KiB}, c.Sources[0].Folder)
	assert.Equal(t, "/srv/my photos", c.Destinations[0].Folder)
	assert.True(t, c.Destinations[0].Replace)
}

func TestMistakesInFoldersBrokersAndUnattendedLinksAreNamed(t *testing.T) {
	const (
		sink   = "\ndestinations: [{sink: stdout}]"
		folder = "sources: [{dir: /spool, topic: t, done: delete"
		broker = "sources: [{mqtt: 'mqtt://u:s3cret@localhost', subscribe: "
		drops  = "max_pending_bytes: 1MiB, when_full: drop_oldest"
	)
	for text, want := range map[string]string{
		"sources: [{dir: /spool, topic: t}]" + sink:                            "done: say what becomes",
		"sources: [{dir: /spool, topic: t, done: remove}]" + sink:              "done: say what becomes",
		"sources: [{dir: /spool, done: delete}]" + sink:                        "topic: want the topic",
		"sources: [{dir: /spool, topic: t, done: /spool/sent}]" + sink:         "`done` is in this folder",
		folder + "}]\ndata_dir: /spool/relay" + sink:                           "the data directory is in this folder",
		folder + ", part_bytes: 9MiB}]" + sink:                                 "up to limits.message_bytes",
		folder + ", poll: 1s}]" + sink:                                         "only a source with `postgres`",
		folder + "}, {name: b, dir: /spool/b, topic: t, done: delete}]" + sink: `source "b" is in this folder`,
		folder + "}]\ndestinations: [{sink: 'dir:/spool/out'}]":                "writes these files back",
		folder + "}]\ndestinations: [{sink: 'file:/spool/out'}]":               "is in this folder",
		folder + "}]\ndestinations: [{sink: stdout, topics: u}]":               `no destination would get "t"`,
		folder + "}]\ndestinations: [{sink: stdout, " + drops + "}]":           "could drop the messages of source",
		"destinations: [{sink: 'dir:/a?replace=yes'}]":                         "?replace=true",
		"destinations: [{sink: 'dir:'}]":                                       "want the path of a folder",
		"destinations: [{sink: 'dir:/a', reply_topic: r}]":                     `no destination would get "r"`,

		broker + "[]}]" + sink:        "want a list of topic filters",
		broker + "['a/*']}]" + sink:   "wildcards are + for one level",
		broker + "['a/#/b']}]" + sink: "# must be the last",
		broker + "['a/#']}]\ndestinations: [{sink: 'mqtt://127.0.0.1:1883', topics: ['a/b*']}]": "in a loop",
		"destinations: [{sink: 'mqtt://u:s3cret@host/topic'}]":                                  "names no topic",

		"destinations: [{sink: stdout, when_full: drop_oldest}]":         "needs max_pending_bytes",
		"destinations: [{sink: stdout, when_full: drop}]":                "want refuse or drop_oldest",
		"destinations: [{to: 'https://wifi:7080', unmetered: ['wifi']}]": "an address in `to`: wifi:7080",
	} {
		_, err := Load(source(t, text))
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "s3cret")
		}
	}
	load(t, "sources: [{dir: /spool, topic: t, done: /spool/.sent}]\n"+
		"destinations: [{name: a, sink: stdout, topics: t}, {name: b, to: 'http://b', topics: u, "+drops+"}]")
}
