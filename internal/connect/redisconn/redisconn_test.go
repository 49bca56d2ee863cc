package redisconn_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/testkit/proxytest"
	"github.com/relay/relay/internal/testkit/redistest"
)

func refuse(context.Context, string, string) (net.Conn, error) { return nil, errors.New("refused") }

func TestURLForms(t *testing.T) {
	for url, want := range map[string]string{
		"redis://Cache": `["cache:6379"] "" 0`,
		"REDISS://u:p%2F@cache:1/2?stream=s&maxlen=5":    `["cache:1"] "" 2`,
		"redis://[::1]?db=3&read_timeout=1s":             `["[::1]:6379"] "" 3`,
		"redis+sentinel://:p@b:1,a/main/4":               `["a:26379" "b:1"] "main" 4`,
		"rediss+sentinel://a/main?sentinel_password=p@q": `["a:26379"] "main" 0`,
		"redis+cluster://[::1]:1,[::2]:2/0":              `["[::1]:1" "[::2]:2"] "" 0`,
	} {
		target, err := redisconn.Parse(url)
		require.NoError(t, err, url)
		assert.Equal(t, want, target.Identity())
	}
}

func TestBadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{
		"http://:hunter2@a", "hunter2", "redis+ring://:hunter2@a", "redis://:hunter2@", "redis://:hunter2@a:99999",
		"redis://:hunter2%@a", "redis://u:hunter2/x@a", "redis://u:1/hunter2@a", "redis://u:1?hunter2@a",
		"redis://u:1#hunter2@a", "redis://:hunter2@a,b", "redis://a/hunter2", "redis://a?read_timeout=hunter2",
		"redis://a?password=hunter2%", "redis+sentinel://a?password=hunter2", "redis+sentinel://a/m/x?password=hunter2",
		"redis+cluster://:hunter2@a/1",
	} {
		_, err := redisconn.Open(url, refuse, nil)
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestOneSeedIsStillACluster(t *testing.T) {
	client, err := redisconn.Open("redis+cluster://seed", refuse, nil)
	require.NoError(t, err)
	defer client.Close()
	assert.IsType(t, new(redis.ClusterClient), client)
}

func TestDeadServerCostsFewDialsAndIsLogged(t *testing.T) {
	var log bytes.Buffer
	redisconn.SetLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	defer redisconn.SetLogger(slog.New(slog.DiscardHandler))
	dials := 0
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		dials++
		return refuse(ctx, network, addr)
	}
	client, err := redisconn.Open("redis://:hunter2@cache", dial, nil)
	require.NoError(t, err)
	defer client.Close()
	assert.Zero(t, dials)
	assert.EqualError(t, client.Ping(t.Context()).Err(), "refused")
	assert.Equal(t, 1, dials)
	assert.Contains(t, log.String(), "refused")
	assert.NotContains(t, log.String(), "hunter2")
}

func TestClientFindsAServerThatReturns(t *testing.T) {
	server := redistest.Start(t)
	client := redistest.Open(t, server.URL())
	server.Kill()
	for range 100 {
		require.Error(t, client.Ping(t.Context()).Err())
	}
	server.Restart()
	redistest.Await(t, "a reply", func() bool { return client.Ping(t.Context()).Err() == nil })
}

func TestFrozenServerYieldsToDeadlineAndClose(t *testing.T) {
	server := redistest.Start(t)
	client := redistest.Open(t, server.URL()+"?read_timeout=1h")
	require.NoError(t, client.Ping(t.Context()).Err())
	server.Freeze()
	redistest.Await(t, "a missed deadline", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		return client.Ping(ctx).Err() != nil
	})
	time.AfterFunc(50*time.Millisecond, func() { _ = client.Close() })
	require.Error(t, client.Ping(t.Context()).Err())

	server.Thaw()
	assert.Equal(t, "PONG", server.Do("ping"))
}

func TestCredentialsAndDatabaseReachTheServer(t *testing.T) {
	server := redistest.Start(t)
	server.Do("acl", "setuser", "relay", "on", ">p/@w", "allkeys", "allcommands")
	info, err := redistest.Open(t, "redis://relay:p%2F%40w@"+server.Addr+"/3").Do(t.Context(), "client", "info").Text()
	require.NoError(t, err)
	assert.Contains(t, info, " db=3 ")
	assert.Contains(t, info, " user=relay ")

	server.Do("acl", "setuser", "guest", "on", "nopass", "allcommands")
	assert.Equal(t, "guest", redistest.Open(t, "redis://guest@"+server.Addr).Do(t.Context(), "acl", "whoami").Val())

	err = redistest.Open(t, "redis://relay:hunter2@"+server.Addr).Ping(t.Context()).Err()
	require.ErrorContains(t, err, "WRONGPASS")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestTLSVerifiesTheServer(t *testing.T) {
	server := redistest.Start(t)
	issuer := httptest.NewTLSServer(nil) // the test needs only this server's certificate, which is for example.com
	defer issuer.Close()
	trusting := issuer.Client().Transport.(*http.Transport).TLSClientConfig
	listener, err := tls.Listen("tcp", "127.0.0.1:0", issuer.TLS)
	require.NoError(t, err)
	defer proxytest.New(listener, server.Addr, proxytest.Options{}).Close()

	ping := func(url string, config *tls.Config) error {
		client, err := redisconn.Open(url, func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, listener.Addr().String())
		}, config)
		require.NoError(t, err)
		defer client.Close()
		return client.Ping(t.Context()).Err()
	}
	assert.NoError(t, ping("rediss://example.com", trusting))
	assert.ErrorContains(t, ping("rediss://other.test", trusting), "certificate")
	assert.ErrorContains(t, ping("rediss://example.com", nil), "certificate")
}
