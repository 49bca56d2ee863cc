package mqttconn

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/relay/relay/transport"
)

// Options say how to connect to a broker.
type Options struct {
	Target   Target
	ClientID string
	// KeepSession makes the broker keep the client's subscriptions and messages while the client is away.
	KeepSession bool
	Dial        transport.DialFunc
	TLS         *tls.Config // used if Target.TLS is set
	// Timeout limits each step of connecting, and each write of up to WriteBytes.
	Timeout time.Duration
	// Before311 is optional. It is called before the client asks for its session under MQTT 3.1.1.
	Before311 func()
}

// RandomClientID returns a new client id of a form that every broker must accept: at most 23 letters and digits.
func RandomClientID() string { return "relay" + rand.Text()[:18] }

// Dial connects to a broker with MQTT 5, or with 3.1.1 if the broker does not speak 5. ctx covers only the connecting.
func Dial(ctx context.Context, o Options) (*Conn, error) {
	c, err := dial(ctx, &o, v5{})
	old := errors.Is(err, unsupportedVersion)
	// Some old brokers hang up on MQTT 5 with no answer. So does a new broker that is restarting, and 3.1.1 would then
	// lose its messages' properties. A broker counts as old only if it hangs up again after it has answered to 3.1.1.
	if errors.Is(err, ErrHungUp) && answers311(ctx, o) {
		c, err = dial(ctx, &o, v5{})
		old = errors.Is(err, unsupportedVersion) || errors.Is(err, ErrHungUp)
	}
	if old {
		if o.Before311 != nil {
			o.Before311()
		}
		c, err = dial(ctx, &o, v311{})
	}
	if errors.Is(err, ErrHungUp) && !o.Target.TLS {
		err = fmt.Errorf("%w; if its port is for TLS, write mqtts://", err)
	}
	return c, err
}

// answers311 reports whether a broker accepts or refuses a connection of MQTT 3.1.1. It leaves the session alone.
func answers311(ctx context.Context, o Options) bool {
	o.ClientID = RandomClientID()
	o.KeepSession = false
	c, err := dial(ctx, &o, v311{})
	if err == nil {
		c.Disconnect()
	}
	return err == nil || errors.Is(err, ErrRefused)
}

// ErrRefused is the error of Dial if the broker has answered with a refusal.
var ErrRefused = errors.New("the broker refused the connection")

func dial(ctx context.Context, o *Options, version codec) (*Conn, error) {
	raw, err := o.open(ctx)
	if err != nil {
		return nil, err
	}
	c := newConn(raw, version, o.Timeout)
	stop := context.AfterFunc(ctx, c.Close)
	err = c.greet(o)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// open makes the network connection.
func (o *Options) open(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	raw, err := o.Dial(ctx, "tcp", o.Target.Address)
	if err != nil || !o.Target.TLS {
		return raw, err
	}
	settings := o.TLS.Clone()
	if settings.ServerName == "" {
		settings.ServerName, _, _ = net.SplitHostPort(o.Target.Address)
	}
	secured := tls.Client(raw, settings)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("TLS: %w", err)
	}
	return secured, nil
}

// greet asks the broker for a session, and reads its answer.
func (c *Conn) greet(o *Options) error {
	if err := c.codec.connect(c.out, o); err != nil {
		return err
	}
	if err := c.Flush(); err != nil {
		return err
	}
	h, err := c.peekHeader()
	if err != nil {
		return err
	}
	if h.kind != connected || h.length > maxOtherBytes {
		return errors.New("the answer is not MQTT: check the host and port")
	}
	if c.Version() == Version5 && h.length == 2 { // An answer of MQTT 5 is longer, so this one is from an older broker.
		return unsupportedVersion
	}

	answer, err := c.Read(o.Timeout)
	switch {
	case err != nil:
		return err
	case answer.Codes[0].Failed():
		return fmt.Errorf("%w: %w", ErrRefused, answer.Codes[0])
	case answer.session.NoQoS1:
		return errors.New("the broker does not support QoS 1, without which a message can be lost")
	}
	c.Session = answer.session
	return nil
}
