package main

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/relay/relay/internal/base/place"
	"github.com/relay/relay/internal/base/vfs"
)

const mebibyte = 1 << 20

var (
	fileRate  = figure{"rate", "MiB/s"}
	wireShare = figure{"wire, over the file's size", "×"}
)

func fileRows() []row {
	const gibibyte = 1 << 30
	ours := measure("relay", "file", everyRun, func(t *trial) figures { return t.moveFile(t.count(gibibyte)) })
	peer := measure(natsDefault, "file", everyRun, func(t *trial) figures { return t.moveObject(t.count(gibibyte)) })
	cut := measure(
		"relay",
		"file-cut",
		once,
		func(t *trial) figures { return t.moveFileWithCuts(t.count(100 * mebibyte)) },
	)
	ours.noBaseline = true
	cut.noBaseline = true
	peer.retries = 4 // NATS sometimes drops part of so large an object
	return []row{
		{"file", "a 1 GiB file of random bytes, folder to folder", fileRate, ours, peer, times(2), ""},
		{"file-sender", "the sender's peak memory", senderPeak, ours, nil, atMost(64), ""},
		{"file-receiver", "the receiver's peak memory", receiverPeak, ours, nil, atMost(64), ""},
		{"file-cut", "100 MiB, cut every 10 MiB: wire bytes over its size", wireShare, cut, nil, atMost(1.1), ""},
	}
}

// randomFile writes and syncs a file of random bytes, and returns its path.
func (t *trial) randomFile(size int) string {
	file, err := os.Create(t.path("original"))
	t.check(err)
	defer file.Close()
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), int64(size))
	t.check(err)
	t.check(file.Sync())
	return file.Name()
}

// verifyFile fails the trial unless a file has the same bytes as the original.
func (t *trial) verifyFile(original, arrived string) {
	if !t.compare {
		return
	}
	want, err := place.SHA256(t.ctx, vfs.OS{}, original)
	t.check(err)
	got, err := place.SHA256(t.ctx, vfs.OS{}, arrived)
	t.check(err)
	if !bytes.Equal(want, got) {
		t.failf("the file that arrived is not the one that was sent")
	}
}

func (t *trial) startAlbum() *relayNode {
	return t.startNode(
		"secondary",
		"shore",
		settings{"destinations": []settings{{"sink": "dir:" + t.path("album")}}},
		nil,
	)
}

// startCamera starts a node that sends the files of a folder. They are moved there whole, so they need no quiet time.
func (t *trial) startCamera(to string) *relayNode {
	t.check(os.Mkdir(t.path("spool"), 0o700))
	return t.startNode("primary", "ship", settings{
		"sources":      []settings{{"dir": t.path("spool"), "topic": "photos", "done": "delete", "quiet_for": "0s"}},
		"destinations": []settings{{"to": "http://" + to}},
	}, nil)
}

// carryFile puts a new file into the camera's folder, and returns the seconds until the album has it.
func (t *trial) carryFile(size int) float64 {
	original := t.randomFile(size)
	arrived := t.path("album/ship/file")
	took := t.clock(func() {
		t.check(os.Link(original, t.path("spool/file")))
		t.until(func() bool {
			_, err := os.Stat(arrived)
			return err == nil
		})
	})
	t.verifyFile(original, arrived)
	return took
}

func (t *trial) moveFile(size int) figures {
	shore := t.startAlbum()
	ship := t.startCamera(shore.addr)
	took := t.carryFile(size)
	return figures{fileRate: float64(size) / mebibyte / took, senderPeak: ship.peakMiB(), receiverPeak: shore.peakMiB()}
}

// moveFileWithCuts counts the bytes on a link whose connection is closed after every tenth of the file.
func (t *trial) moveFileWithCuts(size int) figures {
	var sent atomic.Int64
	var link *proxy
	tenth := int64(size/10 + 1)
	link = t.startProxy(t.startAlbum().addr, shape{OnRequest: func(data []byte) bool {
		if after := sent.Add(int64(len(data))); after/tenth != (after-int64(len(data)))/tenth {
			link.cut()
			link.heal()
		}
		return false
	}})
	t.startCamera(link.Addr())
	t.carryFile(size)
	return figures{wireShare: float64(link.Carried()) / float64(size)}
}

// moveObject puts a file into an object store at NATS's leaf node, and reads it out of the hub's mirror into a file.
func (t *trial) moveObject(size int) figures {
	pair := t.startNATS(natsSetup{buffers: true})
	store, err := pair.connect(pair.leafAddr).CreateObjectStore(t.ctx, jetstream.ObjectStoreConfig{Bucket: "files"})
	t.check(err)
	_, err = pair.hub.CreateStream(t.ctx, jetstream.StreamConfig{
		Name:        "OBJ_files",
		Mirror:      &jetstream.StreamSource{Name: "OBJ_files", Domain: "leaf"},
		AllowRollup: true,
		AllowDirect: true,
	})
	t.check(err)
	mirror, err := pair.hub.ObjectStore(t.ctx, "files")
	t.check(err)

	original := t.randomFile(size)
	arrived := t.path("arrived")
	took := t.clock(func() {
		_, err := store.PutFile(t.ctx, original)
		t.check(err)
		t.until(func() bool {
			_, err := mirror.GetInfo(t.ctx, original)
			return err == nil
		})
		t.check(mirror.GetFile(t.ctx, original, arrived))
	})
	t.verifyFile(original, arrived)
	return figures{fileRate: float64(size) / mebibyte / took}
}
