// Package broker is the source that subscribes to topics at an MQTT broker.
//
// A broker cannot keep a message until it is settled, as a table can. So this source has no tickets, and is no
// source.Source. It acknowledges each message once the message is synced, as the producer API does.
package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/connect/mqttconn"
)

// firstRetry is the wait before the first try to connect again. It is short, because the broker's queue fills
// meanwhile.
const firstRetry = 100 * time.Millisecond

// A Note is a small value that outlasts the process.
type Note interface {
	Load() []byte
	Save([]byte) error
}

// Options configure a Runner. All are required.
type Options struct {
	source.Storer
	Broker       mqttconn.Options // the Runner sets ClientID, KeepSession and Before311
	Filters      []string
	MessageBytes int           // a larger message becomes a dead letter
	RetryEvery   time.Duration // the longest wait after a failure

	Note   Note // remembers the session's subscriptions
	Logger *slog.Logger
}

// A Runner takes the messages of one session at a broker into the node.
//
// Invariants:
//   - A message is acknowledged only after it is synced, as a message or as a dead letter.
//   - Messages are stored in the order in which the broker sends them. While one waits for room, all later ones wait.
//   - At most readAheadBytes of messages are in memory, besides one that is being read.
type Runner struct {
	opts          Options
	status        status
	subscriptions subscriptions

	// Each message's id is idPrefix and a count. Such ids compress to almost nothing on a link, unlike random ones.
	idPrefix string
	lastID   uint64
}

// New returns a Runner that does nothing until Run. No other Runner with the same name may be running.
func New(opts Options) *Runner {
	opts.Broker.KeepSession = true
	opts.Broker.ClientID = cmp.Or(opts.Broker.Target.ClientID, "relay-"+opts.Origin+"-"+opts.Name)
	r := &Runner{opts: opts, idPrefix: strings.ToLower(rand.Text()[:16]) + "-"}
	r.status.name = opts.Name
	r.status.log = opts.Logger
	return r
}

// HoldBack does nothing, because no other relay can have sent the messages that this node has acknowledged.
func (*Runner) HoldBack() {}

// Run takes messages until ctx ends. It may be called once.
func (r *Runner) Run(ctx context.Context) {
	r.subscriptions.load(&r.opts)
	wait := firstRetry
	for {
		began := time.Now()
		err := r.connect(ctx)
		if ctx.Err() != nil {
			return
		}
		r.status.failed(err)
		if time.Since(began) > steadyAfter {
			wait = firstRetry
		}
		select {
		case <-time.After(min(wait, r.opts.RetryEvery)):
		case <-ctx.Done():
			return
		}
		wait = min(2*wait, r.opts.RetryEvery)
	}
}

// connect makes one connection, and takes messages until the connection fails or ctx ends.
func (r *Runner) connect(ctx context.Context) error {
	granted := r.subscriptions.granted
	options := r.opts.Broker
	// If the broker has lost the session, connecting makes an empty one. Should the broker's answer then be lost too,
	// the next answer says that the session is present. So nothing counts as granted until an answer has been read.
	options.Before311 = func() { r.subscriptions.setGranted(nil) }
	conn, err := mqttconn.Dial(ctx, options)
	if errors.Is(err, mqttconn.ErrRefused) {
		r.subscriptions.setGranted(granted)
	}
	if err != nil {
		return err
	}

	if !conn.Session.Present && r.subscriptions.hadSession {
		r.status.lost("the broker had lost relay's session, with any messages that it had not yet delivered; " +
			"turn on the broker's persistence")
	}
	if !conn.Session.Present {
		granted = nil
	}
	r.subscriptions.setGranted(granted)
	r.subscriptions.hadSession = true
	r.status.connected(conn.Version())
	return newSession(r, conn).run(ctx)
}
