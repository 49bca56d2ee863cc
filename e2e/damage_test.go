//go:build linux

package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newestSegment(d *daemon) string {
	segments, _ := filepath.Glob(filepath.Join(d.dataDir(), "messages", "*.j*"))
	require.NotEmpty(d.t, segments)
	return slices.Max(segments)
}

// A block gives the byte offsets of one block of messages in a segment file, and the number of its messages. The format
// is described in internal/store/journal/frame.go.
type block struct{ start, lengthAt, end, messages int }

func blocksIn(segment string) (blocks []block) {
	const header, length, count = 37, 12, 32
	number := func(at int) int { return int(binary.LittleEndian.Uint32([]byte(segment[at : at+4]))) }
	for at := 0; strings.HasPrefix(segment[at:], "\xf7rly"); {
		b := block{at, at + length, at + header + number(at+length), number(at + count)}
		at = b.end
		if b.messages > 0 {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

func TestATornWriteCostsOnlyItself(t *testing.T) {
	t.Parallel()
	p := primary(t, sink(newInbox(t).url(), "send_when: {file: absent}"), "storage: {max_bytes: 4MiB}")
	earlier := send(p, "earlier", 5)
	require.Equal(t, http.StatusAccepted, post(p.url()+"/v1/topics/torn", "1", "Idempotency-Key", "1").status)
	p.kill()
	backup := t.TempDir()
	whole := readFile(t, newestSegment(p))
	last := blocksIn(whole)[1]
	copyDir(t, p.dataDir(), backup)

	var tears []string
	for end := last.start; end < last.end; end++ {
		tears = append(tears, whole[:end])
	}
	zeros := string(make([]byte, 4096))
	for _, torn := range append(tears, whole[:last.start]+zeros, whole[:last.end-5]+zeros) {
		t.Run(fmt.Sprint(len(torn), " bytes"), func(t *testing.T) {
			t.Parallel()
			app := newInbox(t)
			restarted := newDaemon(t, "primary", sink(app.url()), "storage: {max_bytes: 4MiB}").brisk()
			copyDir(t, backup, restarted.dataDir())
			writeFile(t, newestSegment(restarted), torn)
			later := send(restarted.start(), "later", 1)
			drain(restarted)
			requireOnce(t, app, earlier, later)
			require.Zero(t, restarted.status().Storage.Damaged, "a tear is not damage")
		})
	}
}

func TestOneFlippedBitCostsOneBlock(t *testing.T) {
	t.Parallel()
	for where, offset := range map[string]func(block) int{
		"in a body":   func(b block) int { return (b.start + b.end) / 2 },
		"in a length": func(b block) int { return b.lengthAt + 2 },
	} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			app := newInbox(t)
			s := newDaemon(t, "secondary", sink(app.url()))
			p := primary(t, to(s.url()))
			sales := send(p, "sales", 10_000)
			p.stop()

			segment := []byte(readFile(t, newestSegment(p)))
			blocks := blocksIn(string(segment))
			hit := blocks[len(blocks)/2]
			before := 0
			for _, b := range blocks[:len(blocks)/2] {
				before += b.messages
			}
			segment[offset(hit)] ^= 1
			writeFile(t, newestSegment(p), string(segment))

			s.start()
			sales.send(p.start(), 10)
			drain(p, s)
			var want []message
			for n := range sales.sent {
				want = append(want, sales.message(n))
			}
			want = slices.Delete(want, before, before+hit.messages)
			got := slices.Collect(app.messages())
			require.True(t, slices.Equal(want, got), "want all but the block's, %d, and got %d", len(want), len(got))
			assert.Equal(t, 1, p.status().Storage.Damaged)
			kept := filesIn(filepath.Join(p.dataDir(), "messages", "damaged"))
			require.Len(t, kept, 1)
			damaged := string(segment[hit.start:hit.end])
			assert.True(t, strings.Contains(readFile(t, kept[0]), damaged), "its bytes are kept")
		})
	}
}

func TestTheJournalsOutrankTheIndex(t *testing.T) {
	t.Parallel()
	const page = 4096
	rewrite := func(change func([]byte)) func(*testing.T, string, string) {
		return func(t *testing.T, index, _ string) {
			path := filepath.Join(index, "parked.index")
			data := []byte(readFile(t, path))
			change(data)
			writeFile(t, path, string(data))
		}
	}
	harms := map[string]func(t *testing.T, index, older string){
		"older":   func(t *testing.T, index, older string) { copyDir(t, older, index) },
		"deleted": func(t *testing.T, index, _ string) { require.NoError(t, os.RemoveAll(index)) },
		"older in part": func(t *testing.T, index, older string) {
			writeFile(t, filepath.Join(index, "parked.index"), readFile(t, filepath.Join(older, "parked.index")))
		},
		"zeroed": rewrite(func(data []byte) { clear(data) }),
	}
	for n := range 5 {
		harms[fmt.Sprintf("overwritten %d quarters in", n)] = rewrite(func(data []byte) {
			last := max(len(data)-1, 0) / page
			copy(data[last*n/4*page:], bytes.Repeat([]byte{0xa5}, page))
		})
	}
	for name, harm := range harms {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var healed atomic.Bool
			app := startWebhook(t, func(_ context.Context, m message) int {
				if healed.Load() {
					return http.StatusOK
				}
				return map[string]int{"refused": 422, "failing": 500}[m.topic]
			})
			p := primary(t, sink(app.URL))
			index := filepath.Join(p.dataDir(), "index")
			older := t.TempDir()
			refused := send(p, "refused", 50)
			drain(p)
			p.stop()
			copyDir(t, index, older)

			refused.send(p.start(), 50)
			failing := send(p, "failing", 20)
			await(t, "them to be parked", func() bool {
				d := p.destination()
				return d.Dead == 100 && d.Retrying == 20
			})
			p.pause()
			waiting := send(p, "waiting", 30)
			p.stop()
			require.NotEmpty(t, filesIn(index))
			harm(t, index, older)

			d := p.start().destination()
			got := []uint64{d.Dead, d.Retrying, d.Pending}
			require.Equal(t, []uint64{100, 20, 50}, got, "dead, retrying and pending")
			healed.Store(true)
			p.resume()
			p.must(http.MethodPost, "/v1/dead/replay", `{"all": true}`)
			drain(p)
			app.awaitAll(t, refused, failing, waiting)
		})
	}
}
