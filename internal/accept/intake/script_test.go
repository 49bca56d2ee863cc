package intake_test

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/scripttest"
)

type driver struct {
	node  *scripttest.Node
	batch *intake.Batch
}

// begin runs the script command "begin [checkpoint=TEXT]". It puts the command's input messages in a batch, which the
// script command "commit" stores.
func (d *driver) begin(l scripttest.Line) {
	d.batch = d.node.Intake.Begin()
	d.batch.Add(d.node.Messages(l.Input))
	if l.Has("checkpoint") {
		d.batch.Checkpoint("source", []byte(l.Text("checkpoint")))
	}
}

// singles runs the script command "singles". It passes each input message to Accept, on a separate goroutine. The later
// messages arrive during the first message's fsync.
func (d *driver) singles(l scripttest.Line) {
	release := make(chan struct{})
	d.node.FS.SetHook(func(c memfs.Call) error {
		if c.Op == memfs.OpSync {
			<-release
		}
		return nil
	})
	messages := d.node.Messages(l.Input)
	before := d.node.Dir.Messages.Head().Position
	errs := make([]error, len(messages))
	var producers sync.WaitGroup
	for i := range messages {
		producers.Go(func() { errs[i] = d.node.Intake.Accept(&messages[i]) })
		synctest.Wait()
	}
	close(release)
	producers.Wait()
	for i, err := range errs {
		if errors.Is(err, storage.ErrFull) || errors.Is(err, intake.ErrBacklog) {
			d.node.Say("%s: refused", messages[i].ID)
		} else {
			d.node.Must(err)
		}
	}
	j := d.node.Dir.Messages
	for e, err := range j.Scan(journal.Place{Position: before}, j.Head().Position) {
		d.node.Must(err)
		d.node.Say("a block of %d", e.Count)
	}
}

// receive runs a script command that gives its input messages to the intake, as a batch from a link. The command is
// "receive from=POSITION to=POSITION [lane=N] [acked=POSITION] [invite=NAME] [forwarder] [own] [heartbeat=DURATION]".
func (d *driver) receive(l scripttest.Line) {
	b := &envelope.Batch{
		From:      uint64(l.Int("from")),
		To:        envelope.Mark{Lane: uint64(cmp.Or(l.Int("lane"), 1)), Position: uint64(l.Int("to"))},
		Acked:     map[string]uint64{"1": uint64(l.Int("acked"))},
		Sender:    "shop",
		Heartbeat: l.Duration("heartbeat"),
	}
	if l.Has("own") {
		b.Node = d.node.Intake.Hop()
	}
	for _, m := range d.node.Messages(l.Input) {
		if l.Has("forwarder") {
			m.Origin = "till"
			m.Trail.Left(1)
		}
		block, _ := envelope.Pack([]envelope.Envelope{m})
		b.Blocks = append(b.Blocks, block)
	}
	ack, err := d.node.Intake.Receive(b, l.Text("invite"))
	if refusal, ok := errors.AsType[*intake.Refusal](err); ok {
		d.node.Say("refused: %v", refusal)
	} else if d.node.OK(err) {
		d.node.Say("mark was %d, taken: %t", ack.Previous.Position, ack.Taken)
	}
}

func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		d := &driver{node: scripttest.NewNode(s)}
		return d.node.Commands(scripttest.Commands{
			"begin":      d.begin,
			"singles":    d.singles,
			"receive":    d.receive,
			"commit":     func(scripttest.Line) { s.OK(d.batch.Commit()) },
			"checkpoint": func(scripttest.Line) { s.Say("%q", d.node.Dir.Messages.Note("source")) },
			"full":       func(l scripttest.Line) { s.Say("%t", d.node.Intake.Full(l.Word()) != nil) },
			"crowd": func(l scripttest.Line) {
				for i := range l.Int("of") {
					_, err := d.node.Intake.Receive(&envelope.Batch{Sender: fmt.Sprint("pod-", i)}, "")
					s.Must(err)
					if i%16 == 15 {
						time.Sleep(time.Millisecond)
					}
				}
				origins := d.node.Intake.Origins()
				s.Say("%d origins, of which the first is %s", len(origins), origins[0].Name)
			},
			"origins": func(scripttest.Line) {
				for _, o := range d.node.Intake.Origins() {
					s.Say("%s: %s", o.Name, o.State)
				}
			},
			"senders": func(scripttest.Line) {
				b, err := d.node.Queues.Queue("file").Read(s.Context(), d.node.NextRead("file"))
				s.Must(err)
				for _, r := range b.Records {
					s.Say("%s from %s", r.ID, r.Origin)
				}
			},
		})
	})
}
