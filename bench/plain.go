package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// plainJob is the environment variable that makes this program run as a plainClient. Its value is "URL FIRST COUNT
// PRODUCERS".
const plainJob = "BENCH_PLAIN_CLIENT"

// A plainClient sends messages from memory directly to the webhook, with net/http and no relay. relay's webhook speed
// is compared with it. Like relay, it runs in its own process.
type plainClient struct {
	*webhook
	t *trial
}

func (t *trial) startPlainClient() *route {
	return &route{system: plainClient{t.startWebhook(), t}, t: t}
}

func (c plainClient) prepare(l load, s style) (send func()) {
	t := c.t
	self, err := os.Executable()
	t.check(err)
	cmd := command(t.ctx, self)
	cmd.Env = append(cmd.Env, fmt.Sprintf("%s=%s %d %d %d", plainJob, c.url, l.first, l.n, s.producers))
	cmd.Stderr = os.Stderr
	start, startErr := cmd.StdinPipe()
	ready, readyErr := cmd.StdoutPipe()
	t.check(errors.Join(startErr, readyErr, cmd.Start()))
	_, err = io.Copy(io.Discard, ready)
	t.check(err)
	return func() { t.check(errors.Join(start.Close(), cmd.Wait())) }
}

// runPlainJob is the main function of a plainClient's process. It generates the messages, closes stdout to signal
// that it is ready, and sends the messages when stdin ends.
func runPlainJob(job string) error {
	var url string
	var producers int
	l := orders(0)
	if _, err := fmt.Sscan(job, &url, &l.first, &l.n, &producers); err != nil {
		return err
	}
	messages := l.collect()
	_ = os.Stdout.Close()
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	return callPlainly(context.Background(), url, messages, producers)
}

func callPlainly(ctx context.Context, url string, messages []message, producers int) error {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: producers}}
	var next atomic.Int64
	var group errgroup.Group
	for range producers {
		group.Go(func() error {
			for i := next.Add(1) - 1; i < int64(len(messages)); i = next.Add(1) - 1 {
				request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(messages[i].data))
				if err != nil {
					return err
				}
				request.Header.Set("Content-Type", "application/json")
				request.Header.Set("Relay-Id", messages[i].id)
				response, err := client.Do(request)
				if err != nil {
					return err
				}
				_ = response.Body.Close()
			}
			return nil
		})
	}
	return group.Wait()
}
