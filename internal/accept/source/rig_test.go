package source_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/testkit/enginetest"
	"github.com/relay/relay/internal/testkit/sourcetest"
)

const (
	poll    = 40 * time.Millisecond
	timeout = 10 * time.Second
	// recovery is enough time for a destination that has failed for a few seconds to be tried again.
	recovery = 30 * time.Second
)

// A partner is a fake sink. It keeps the first word of each payload that it takes.
type partner struct {
	mu   sync.Mutex
	got  []string
	down bool
}

func (*partner) Traits() sink.Traits         { return sink.Traits{BatchCount: 1000, BatchBytes: 1 << 20} }
func (*partner) Check(context.Context) error { return nil }
func (*partner) Close() error                { return nil }

func (p *partner) Send(_ context.Context, b *envelope.Batch) (envelope.Ack, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down {
		return envelope.Ack{}, errors.New("the partner is down")
	}
	for _, r := range b.Records {
		word, _, _ := strings.Cut(string(r.Data), " ")
		p.got = append(p.got, word)
	}
	return envelope.Ack{Taken: true}, nil
}

func (p *partner) setDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
}

// after lets some time pass, and returns the first word of each payload that the fake sink has taken by then.
func (p *partner) after(d time.Duration) []string {
	pass(d)
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.got)
}

// spec returns the settings of a destination that sends the given topics to the fake sink.
func (p *partner) spec(name string, topics ...string) *driver.Spec {
	spec := enginetest.Spec(name, p)
	spec.Topics = topics
	return spec
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A replica is one test relay that reads an outbox table: a delivery engine, and the code that runs the source.
type replica struct {
	*enginetest.Rig
	conn       *sourcetest.Conn
	runner     *source.Runner
	stopRunner func()
	halfDrops  atomic.Bool // if set, dropping a source's messages drops only the first, and fails
}

func (r *replica) HoldBack(lane uint64) func() { return r.Engine.HoldBack(lane) }

func (r *replica) DropCopies(ctx context.Context, lane uint64, at *positions.Bitmap) error {
	if !r.halfDrops.Load() || at == nil {
		return r.Engine.DropCopies(ctx, lane, at)
	}
	first := &positions.Bitmap{}
	first.Add(at.First())
	return errors.Join(r.Engine.DropCopies(ctx, lane, first), errors.New("the drop was interrupted"))
}

func startReplica(t *testing.T, table *sourcetest.Table, specs ...*driver.Spec) *replica {
	r := &replica{Rig: enginetest.Start(t, enginetest.Options{Specs: specs, TidyEvery: time.Second})}
	r.conn = table.Connect()
	r.run()
	t.Cleanup(func() { r.stopRunner() })
	return r
}

// run starts to read the outbox table into the running engine. As at a node's start, the engine sends none of the
// table's earlier messages until the reader allows it.
func (r *replica) run() {
	r.runner = source.New(source.Options{
		Storer:     source.Storer{Name: "orders", Origin: enginetest.Name, Intake: r.Intake},
		Source:     r.conn,
		Poll:       poll,
		RetryEvery: time.Second,
		Timeout:    timeout,
		Dir:        r.Dir,
		Delivery:   r,
		Logger:     slog.New(slog.NewTextHandler(r.T.Output(), nil)),
	})
	r.runner.HoldBack()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.runner.Run(ctx) })
	r.stopRunner = func() {
		cancel()
		running.Wait()
	}
	synctest.Wait()
}

// kill stops the test relay as SIGKILL would. The outbox table can be reached again afterwards.
func (r *replica) kill() {
	r.conn.SetReachable(false)
	r.stopRunner()
	r.Kill()
	r.conn.SetReachable(true)
}

func (r *replica) restart() {
	r.Start()
	r.run()
}

func (r *replica) status() api.Source {
	synctest.Wait()
	return r.runner.Status()
}

// withTable runs a test on a fake outbox table, and one relay that sends its topic "orders" to a fake sink.
func withTable(t *testing.T, test func(*testing.T, *sourcetest.Table, *replica, *partner)) {
	synctest.Test(t, func(t *testing.T) {
		table := &sourcetest.Table{}
		out := &partner{}
		test(t, table, startReplica(t, table, out.spec("out", "orders")), out)
	})
}

func order(data string) sourcetest.Row { return sourcetest.Row{Topic: "orders", Data: data} }

// insert commits one row with the topic "orders" for each payload, and waits until the relay has polled the table.
func insert(table *sourcetest.Table, payloads ...string) {
	for _, data := range payloads {
		table.Insert(order(data))
	}
	pass(2 * poll)
}

// numbered returns the words prefix0, prefix1 and so on.
func numbered(prefix string, n int) (words []string) {
	for i := range n {
		words = append(words, fmt.Sprint(prefix, i))
	}
	return words
}

// left returns the payloads of the rows that are still in the table.
func left(table *sourcetest.Table) (payloads []string) {
	for _, row := range table.Rows() {
		payloads = append(payloads, row.Data)
	}
	return payloads
}
