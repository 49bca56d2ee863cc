package main

import (
	"encoding/json"
	"net/http"
	"os"
	"time"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/config" //nolint:depguard // embed stands in for cmd/relay
	"github.com/relay/relay/internal/node"
)

// settings are a part of a config file.
type settings = map[string]any

// A relayNode is one running relay.
type relayNode struct {
	*process // nil if the node runs inside the benchmark's own process
	t        *trial

	role            config.Role
	name            string
	addr, adminAddr string
	admin           *admin.Client
}

// startNode starts a relay node. If fsys is nil, it runs the relay binary. Otherwise the node runs inside this process,
// with its files on fsys.
func (t *trial) startNode(role config.Role, name string, s settings, fsys vfs.FS) *relayNode {
	n := &relayNode{t: t, role: role, name: name}
	if fsys != nil {
		n.embed(s, fsys)
	} else {
		addrs := t.freeAddrs(2)
		n.addr = addrs[0]
		n.adminAddr = addrs[1]
		n.writeConfig(s)
		n.launch()
	}
	n.admin = admin.NewClient(n.adminAddr, "", http.DefaultClient)
	n.status() // waits until the node is serving
	return n
}

func (n *relayNode) configFile() string { return n.t.path(n.name + ".yaml") }
func (n *relayNode) dataDir() string    { return n.t.path(n.name) }

func (n *relayNode) writeConfig(s settings) {
	s["name"] = n.name
	s["data_dir"] = n.dataDir()
	s["listen"] = n.addr
	s["admin"] = settings{"listen": n.adminAddr}
	text, err := json.Marshal(s) // write the config as JSON, which is also valid YAML
	n.t.check(err)
	n.t.check(os.WriteFile(n.configFile(), text, 0o600))
}

func (n *relayNode) launch() {
	n.process = n.t.start(n.name, n.adminAddr, n.t.relay, string(n.role), "--config", n.configFile())
}

func (n *relayNode) embed(s settings, fsys vfs.FS) {
	n.addr = "127.0.0.1:0"
	n.adminAddr = "127.0.0.1:0"
	n.writeConfig(s)
	cfg, err := config.Load(config.Source{Role: n.role, File: n.configFile()})
	n.t.check(err)
	env := node.System()
	env.FS = fsys
	embedded, err := node.Open(cfg, env)
	n.t.check(err)
	n.addr = embedded.Addr().String()
	n.adminAddr = embedded.AdminAddr().String()
	n.t.background(func() { n.t.check(embedded.Run(n.t.ctx)) })
}

func (n *relayNode) status() api.Status {
	s, err := n.admin.Status(n.t.ctx)
	n.t.check(err)
	return s
}

func (n *relayNode) search(f api.Filter) []api.Message {
	page, err := n.admin.Search(n.t.ctx, api.Query{Filter: f})
	for err == nil && len(page.Messages) == 0 && page.Next != "" {
		page, err = n.admin.Search(n.t.ctx, api.Query{Filter: f, After: page.Next})
	}
	n.t.check(err)
	return page.Messages
}

func (n *relayNode) setPaused(paused bool) { n.t.check(n.admin.SetPaused(n.t.ctx, "", paused)) }

// slowFS simulates a slow disk. It uses the real filesystem, but sleeps for a fixed time before every sync.
type slowFS struct {
	vfs.OS
	delay time.Duration
}

func (s slowFS) OpenFile(name string, flag int) (vfs.File, error) {
	f, err := s.OS.OpenFile(name, flag)
	if err != nil {
		return nil, err
	}
	return slowFile{f, s.delay}, nil
}

func (s slowFS) SyncDir(name string) error {
	time.Sleep(s.delay)
	return s.OS.SyncDir(name)
}

type slowFile struct {
	vfs.File
	delay time.Duration
}

func (f slowFile) Sync() error {
	time.Sleep(f.delay)
	return f.File.Sync()
}
