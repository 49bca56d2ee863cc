// Package server runs a relay inside a Go program, such as a test of an application that sends or receives messages.
//
// It is the same node that the relay command runs, with the same config. To send to a relay, use package client, which
// does not import this package.
package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
)

// Options say how to run a relay. Give Config or ConfigFile.
type Options struct {
	Config     string // the config, in YAML
	ConfigFile string // the path of the config; a reload reads the file again

	// DataDir, if set, takes the place of the config's data_dir. In a test, use t.TempDir().
	DataDir string
	// FreePorts makes the relay listen on free ports of 127.0.0.1, and not at the config's addresses.
	FreePorts bool
	// Env has the variables for the config, each as "NAME=value". The relay does not see the process's own variables,
	// unless you pass os.Environ().
	Env []string

	Logger *slog.Logger // nil means no log
	Stdout io.Writer    // where a sink `stdout` writes; nil means os.Stdout
}

// A Server is a running relay.
type Server struct {
	node  *node.Node
	stop  context.CancelFunc
	ended chan struct{}
	err   error // why the node ended; set before ended is closed
}

// Start runs a relay until Close is called. When Start returns, the relay takes messages.
func Start(o Options) (*Server, error) {
	if (o.Config == "") == (o.ConfigFile == "") {
		return nil, errors.New("give either Options.Config or Options.ConfigFile")
	}
	source := config.Source{File: o.ConfigFile, Text: o.Config, Env: o.Env, Flags: config.Flags{DataDir: o.DataDir}}
	if o.FreePorts {
		source.Flags.Listen = "127.0.0.1:0"
		source.Flags.Admin = "127.0.0.1:0"
	}
	env := node.System()
	env.Logger = o.Logger
	env.Stdout = cmp.Or[io.Writer](o.Stdout, os.Stdout)
	env.Load = func() (*config.Config, error) { return config.Load(source) }
	cfg, err := env.Load()
	if err != nil {
		return nil, err
	}

	s := &Server{ended: make(chan struct{})}
	s.node, err = node.Open(cfg, env)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	go func() {
		defer close(s.ended)
		s.err = s.node.Run(ctx)
	}()
	select {
	case <-s.node.Running():
		return s, nil
	case <-s.ended:
		return nil, s.Close()
	}
}

// URL returns the address of the producer API and the inbox, such as http://127.0.0.1:7070. Pass it to client.New, or
// put it in another relay's `to`.
func (s *Server) URL() string { return s.node.URL() }

// AdminURL returns the address of the admin API and the dashboard.
func (s *Server) AdminURL() string { return s.node.AdminURL() }

// Close stops the relay, and waits until it has let go of its ports and its data directory. Undelivered messages stay
// in that directory. Close may be called more than once.
func (s *Server) Close() error {
	s.stop()
	<-s.ended
	return s.err
}
