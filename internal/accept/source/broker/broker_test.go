package broker_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.golang/packets"
	packets311 "github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/accept/source/broker"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/internal/testkit/enginetest"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/mqtttest"
)

type note struct{ value []byte }

func (n *note) Load() []byte { return n.value }

func (n *note) Save(value []byte) error {
	n.value = value
	return nil
}

// A rig is a source whose broker the test plays.
type rig struct {
	*enginetest.Rig
	*mqtttest.Script
	runner *broker.Runner
}

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		spec := enginetest.Spec("app", inbox.Sink{})
		r := &rig{
			Rig:    enginetest.Start(t, enginetest.Options{Specs: []*driver.Spec{spec}}),
			Script: mqtttest.NewScript(t),
		}
		r.runner = broker.New(broker.Options{
			Storer:       source.Storer{Name: "sensors", Origin: enginetest.Name, Intake: r.Intake},
			Broker:       r.Options,
			Filters:      []string{"tele/#"},
			MessageBytes: 100,
			RetryEvery:   time.Second,
			Note:         &note{},
			Logger:       slog.New(slog.NewTextHandler(t.Output(), nil)),
		})
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { r.runner.Run(ctx) })
		defer running.Wait()
		defer cancel()
		test(r)
	})
}

// subscribed accepts the source's connection, and answers its subscription with a code.
func (r *rig) subscribed(code byte) *mqtttest.Peer {
	p := r.Greet(packets.Connack{Properties: &packets.Properties{}})
	request := mqtttest.Expect[*packets.Subscribe](p)
	p.Send(&packets.Suback{PacketID: request.PacketID, Reasons: []byte{code}, Properties: &packets.Properties{}})
	time.Sleep(time.Second)
	return p
}

func reading(id uint16) *packets.Publish {
	return &packets.Publish{
		Topic:      "tele/a",
		Payload:    []byte("1"),
		QoS:        1,
		PacketID:   id,
		Properties: &packets.Properties{},
	}
}

func TestNothingIsAcknowledgedBeforeItIsSynced(t *testing.T) {
	run(t, func(r *rig) {
		p := r.subscribed(packets.SubackGrantedQoS1)
		r.FS.SetHook(func(c memfs.Call) error {
			if c.Op == memfs.OpSync {
				return memfs.ErrIO
			}
			return nil
		})
		p.Send(reading(1), reading(2))
		p.ExpectSilence(10 * time.Second)
		assert.Equal(t, "waiting", r.runner.Status().State)

		r.FS.SetHook(nil)
		assert.EqualValues(t, 1, mqtttest.Expect[*packets.Puback](p).PacketID)
		assert.EqualValues(t, 2, mqtttest.Expect[*packets.Puback](p).PacketID)
	})
}

func TestARefusedSubscriptionIsNamedAndAskedForAgain(t *testing.T) {
	run(t, func(r *rig) {
		p := r.subscribed(packets.SubackNotauthorized)
		assert.Contains(t, r.runner.Status().Cause, `refused the subscription to "tele/#": not authorized`)
		mqtttest.Expect[*packets.Pingreq](p)
		mqtttest.Expect[*packets.Subscribe](p)
	})
}

func TestASilentBrokerIsLeft(t *testing.T) {
	run(t, func(r *rig) {
		r.subscribed(packets.SubackGrantedQoS1)
		began := time.Now()
		r.Script.Accept()
		assert.Less(t, time.Since(began), time.Minute)
	})
}

func TestUnder311ASessionThatIsPresentIsNotSubscribedAgain(t *testing.T) {
	run(t, func(r *rig) {
		p := r.Accept311()
		p.Answer311(packets311.Accepted, false)
		answer := packets311.NewControlPacket(packets311.Suback).(*packets311.SubackPacket)
		answer.MessageID = mqtttest.Expect311[*packets311.SubscribePacket](p).MessageID
		answer.ReturnCodes = []byte{1}
		assert.NoError(t, answer.Write(p))
		time.Sleep(time.Second)
		assert.NoError(t, p.Close())

		p = r.Accept311()
		p.Answer311(packets311.Accepted, true)
		p.ExpectSilence(10 * time.Second)
		assert.Equal(t, "ready", r.runner.Status().State)
	})
}
