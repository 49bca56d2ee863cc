package health_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/health"
)

func TestHTTPHoldsOnlyOnA2xxAndFollowsNoRedirect(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Location", "/200")
		w.WriteHeader(status)
	}))
	defer server.Close()

	for status, want := range map[string]bool{"200": true, "204": true, "302": false, "404": false, "503": false} {
		url := server.URL + "/" + status
		assert.Equal(t, outcome{Holds: want, Detail: "GET " + server.URL + " answered " + status},
			run(t, health.HTTP(server.Client(), url)))
	}
	assert.Nil(t, server.Client().CheckRedirect, "the caller's client was changed")
}

func TestHTTPDoesNotWaitForAnEndlessBody(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	assert.True(t, run(t, health.HTTP(server.Client(), server.URL)).Holds)
}

func TestHTTPSendsSecretsButNeverShowsThem(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth()
		assert.Equal(t, "secret", user)
		assert.Equal(t, "key=secret", r.URL.RawQuery)
		if r.URL.Path != "/secret/up" {
			panic(http.ErrAbortHandler)
		}
		_, _ = w.Write([]byte("secret"))
	}))
	defer server.Close()

	base := strings.Replace(server.URL, "//", "//secret:secret@", 1)
	for path, works := range map[string]bool{"/up": true, "/hangs-up": false, "/%zz": false} {
		got := run(t, health.HTTP(server.Client(), base+"/secret"+path+"?key=secret"))
		assert.Equal(t, works, got.Holds, path)
		assert.Equal(t, !works, got.Err, path)
		assert.NotContains(t, got.Detail, "secret")
	}
}

func TestTCPTellsARefusalFromNoAnswer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	dial := new(net.Dialer).DialContext
	addr := listener.Addr().String()
	assert.Equal(t, holds("tcp "+addr+" accepts connections"), run(t, health.TCP(dial, addr)))

	// The test needs a port that refuses connections. Use the local port of an open connection, because no other
	// process can start to listen on it.
	conn, err := dial(t.Context(), "tcp", addr)
	require.NoError(t, err)
	defer conn.Close()
	deaf := conn.LocalAddr().String()
	assert.Equal(t, fails("tcp "+deaf+" refuses connections"), run(t, health.TCP(dial, deaf)))

	timeOut := func(context.Context, string, string) (net.Conn, error) { return nil, os.ErrDeadlineExceeded }
	assert.Equal(t, unknown("tcp "+addr+": i/o timeout"), run(t, health.TCP(timeOut, addr)))
}

func TestFileHoldsWhileItExists(t *testing.T) {
	path := filepath.Join(t.TempDir(), "in-port")
	check := health.File(path)
	assert.Equal(t, fails("file "+path+" does not exist"), run(t, check))
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	assert.Equal(t, holds("file "+path+" exists"), run(t, check))

	beneath := filepath.Join(path, "x")
	assert.Equal(t, fails("file "+beneath+" does not exist"), run(t, health.File(beneath)))
	assert.True(t, run(t, health.File(path+"\x00")).Err)
}

func TestRedisComparesAValueWithoutShowingIt(t *testing.T) {
	get := func(_ context.Context, key string) (string, bool, error) {
		switch key {
		case "set":
			return "secret", true, nil
		case "unset":
			return "", false, nil
		}
		return "", false, errors.New("connection refused")
	}
	for _, c := range []struct {
		key    string
		equals *string
		want   outcome
	}{
		{"set", nil, holds(`redis key "set" exists`)},
		{"set", new("secret"), holds(`redis key "set" has the expected value`)},
		{"set", new(""), fails(`redis key "set" does not have the expected value`)},
		{"unset", nil, fails(`redis key "unset" does not exist`)},
		{"unset", new(""), fails(`redis key "unset" does not exist`)},
		{"away", nil, unknown(`redis key "away": connection refused`)},
	} {
		assert.Equal(t, c.want, run(t, health.Redis(get, c.key, c.equals)))
	}
}
