package transport

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// anySite is a secondary that admits every site, and sends no messages.
type anySite struct{ Sites }

func (anySite) AdmitSite(string) (string, time.Duration, error) { return "hq", time.Minute, nil }

// connectSite connects a site that answers admin requests with a handler. It returns a function with which head office
// makes a request.
func connectSite(t *testing.T, answer http.HandlerFunc) (ask func() (*http.Response, error)) {
	hq := NewHandler(&fakeNode{}, Options{Sites: anySite{}, Origin: func(context.Context) string { return "store-1" }})
	dial := servePipes(t, NewServer(hq, nil))
	site := NewHandler(&fakeNode{}, Options{})
	admin := &RemoteAdmin{Handler: answer}
	admin.SetOpen(true)
	subscription := site.Subscribe(SubscriptionOptions{
		Admin:   admin,
		Peers:   []Peer{{URL: "http://hq", Client: NewHTTPClient(dial, nil, 1)}},
		Timeout: time.Minute,
		Delay:   func(int) time.Duration { return time.Second },
	})
	go subscription.Run(t.Context(), 0, func() {})
	t.Cleanup(func() {
		site.Close(context.Background())
		hq.Close(context.Background())
		time.Sleep(2 * lineProgress) // A handler learns that its line has closed when it next shows progress.
	})
	return func() (*http.Response, error) {
		return hq.CallSite("store-1", httptest.NewRequest(http.MethodGet, "/v1/status", nil))
	}
}

func TestHeadOfficeCutsOffAnAnswerThatIsNotWhole(t *testing.T) {
	for name, c := range map[string]struct {
		answer http.HandlerFunc
		want   string
	}{
		"endless": {func(w http.ResponseWriter, _ *http.Request) {
			piece := make([]byte, lineDataBytes)
			for err := error(nil); err == nil; {
				_, err = w.Write(piece)
			}
		}, "over 64 MiB"},
		"never finished": {func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusOK)
			<-r.Context().Done()
		}, "has taken 10m"},
		"a flood of empty frames": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusOK)
			for err := error(nil); err == nil; {
				err = w.(*lineWriter).line.send(frameData, nil)
			}
		}, errBadFrame.Error()},
		"a huge frame": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusOK)
			_ = w.(*lineWriter).line.send(frameData, make([]byte, 2*maxLineFrame))
		}, "a frame is over"},
		"broken off": {func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			panic(http.ErrAbortHandler)
		}, "the connection closed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				resp, err := connectSite(t, c.answer)()
				require.NoError(t, err)
				defer resp.Body.Close()
				size, err := io.Copy(io.Discard, resp.Body)
				require.ErrorContains(t, err, c.want)
				assert.LessOrEqual(t, size, int64(maxAnswerBytes))
			})
		})
	}
}

func TestASiteTakesOnlySoManyRequestsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ask := connectSite(t, func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusOK)
			<-r.Context().Done()
		})
		var unfinished []io.Closer
		for range maxLines {
			resp, err := ask()
			require.NoError(t, err)
			unfinished = append(unfinished, resp.Body)
		}
		_, err := ask()
		require.ErrorIs(t, err, ErrSiteBusy)

		for _, body := range unfinished {
			body.Close()
		}
		time.Sleep(2 * lineProgress)
		resp, err := ask()
		require.NoError(t, err)
		resp.Body.Close()
	})
}
