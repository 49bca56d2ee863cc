package sink_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/dir"
	"github.com/relay/relay/internal/sink/file"
	"github.com/relay/relay/internal/sink/relay"
	"github.com/relay/relay/internal/sink/stdout"
	"github.com/relay/relay/internal/sink/stream"
	"github.com/relay/relay/internal/sink/table"
	"github.com/relay/relay/internal/sink/webhook"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/pgtest"
	"github.com/relay/relay/internal/testkit/redistest"
	"github.com/relay/relay/transport"
)

// An output collects the JSON lines that a sink writes.
type output struct {
	mu    sync.Mutex
	lines []byte
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lines = append(o.lines, b...)
	return len(b), nil
}

func (o *output) ids() (ids []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for line := range bytes.Lines(o.lines) {
		var fields struct{ ID string }
		_ = json.Unmarshal(line, &fields) // a broken line shows as an empty id
		ids = append(ids, fields.ID)
	}
	return ids
}

func stdoutSubject(*testing.T) subject {
	out := new(output)
	return subject{open: func(transport.DialFunc) sink.Sink { return stdout.New(out) }, arrived: out.ids}
}

func fileSubject(t *testing.T) subject {
	path := filepath.Join(t.TempDir(), "inbox.ndjson")
	return subject{
		open: func(transport.DialFunc) sink.Sink { return file.New(vfs.OS{}, path) },
		arrived: func() []string {
			lines, _ := os.ReadFile(path)
			return (&output{lines: lines}).ids()
		},
	}
}

func folderSubject(*testing.T) subject {
	disk := memfs.New()
	return subject{
		open: func(transport.DialFunc) sink.Sink {
			return dir.New(dir.Options{FS: disk, Path: "/out", MinFree: func() int64 { return 0 }})
		},
		// Each message is a file that is named by its id. A folder has no order, so the ids are sorted as numbers.
		arrived: func() (ids []string) {
			entries, _ := disk.ReadDir("/out/o")
			for _, entry := range entries {
				ids = append(ids, entry.Name())
			}
			slices.SortStableFunc(ids, func(a, b string) int { return len(a) - len(b) })
			return ids
		},
	}
}

func webhookSubject(t *testing.T) subject {
	out := new(output)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(out, "{\"id\":%q}\n", r.Header.Get("Relay-Id"))
	}))
	t.Cleanup(server.Close)
	return subject{arrived: out.ids, open: func(dial transport.DialFunc) sink.Sink {
		client := transport.NewHTTPClient(dial, nil, 1)
		w, err := webhook.New(webhook.Options{URL: server.URL + "/" + password, Client: client})
		require.NoError(t, err)
		return w
	}}
}

func streamSubject(t *testing.T) subject {
	server := redistest.Start(t)
	url := server.URL() + "?stream=inbox"
	return subject{
		open: func(dial transport.DialFunc) sink.Sink {
			client, err := redisconn.Open(url, dial, nil)
			require.NoError(t, err)
			s, err := stream.New(client, url, patience, 0)
			require.NoError(t, err)
			return s
		},
		arrived: func() (ids []string) {
			for entry := range slices.Values(server.Client.XRange(t.Context(), "inbox", "-", "+").Val()) {
				ids = append(ids, entry.Values["id"].(string))
			}
			return ids
		},
		lose: server.RestartEmpty,
	}
}

// linkSubject sets up a link for the conformance test. The link sends to a real secondary, whose sink is stdout.
func linkSubject(t *testing.T) subject {
	cfg, err := config.Load(config.Source{
		Role: config.Secondary, Env: []string{"RELAY_AUTH_TOKEN=" + password},
		Flags: config.Flags{Sink: "stdout", Listen: "127.0.0.1:0", Admin: "127.0.0.1:0", DataDir: t.TempDir()},
	})
	require.NoError(t, err)
	env := node.System()
	out := new(output)
	env.Stdout = out
	n, err := node.Open(cfg, env)
	require.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- n.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-stopped) })
	return subject{arrived: out.ids, open: func(dial transport.DialFunc) sink.Sink {
		peer := transport.Peer{
			URL:    "http://" + n.Addr().String(),
			Token:  password,
			Client: transport.NewHTTPClient(dial, nil, 1),
		}
		return relay.NewLink(transport.SenderOptions{Peers: []transport.Peer{peer}, Timeout: patience})
	}}
}

func tableSubject(t *testing.T) subject {
	db := pgtest.New(t)
	db.Exec(postgres.Inbox.Create(postgres.Table{"inbox"}))
	target, err := postgres.Parse(db.URL + "&table=inbox")
	require.NoError(t, err)
	return subject{
		open:    func(dial transport.DialFunc) sink.Sink { return table.New(target, dial, patience, 0) },
		arrived: func() []string { return db.Texts("SELECT id FROM inbox ORDER BY seq") },
		lose:    func() { db.Exec("TRUNCATE inbox, relay_marks") },
	}
}

func batchedWebhookSubject(t *testing.T) subject {
	out := new(output)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if lines, err := io.ReadAll(r.Body); err == nil {
			_, _ = out.Write(lines)
		}
	}))
	t.Cleanup(server.Close)
	return subject{arrived: out.ids, open: func(dial transport.DialFunc) sink.Sink {
		client := transport.NewHTTPClient(dial, nil, 1)
		w, err := webhook.New(webhook.Options{URL: server.URL + "/" + password, Client: client})
		require.NoError(t, err)
		return webhook.NewBatcher(w, webhook.Batching{Max: 1000, Bytes: 1 << 20, Format: webhook.Lines})
	}}
}
