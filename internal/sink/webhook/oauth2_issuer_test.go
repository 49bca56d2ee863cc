package webhook

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/sink"
)

// withIssuer returns a webhook that gets its tokens from the handler issue, and whose calls go to the handler api.
func withIssuer(t *testing.T, style string, issue, api http.HandlerFunc) *Sink {
	o := &OAuth2{TokenURL: "http://id.test/token", ClientID: "shop 1", ClientSecret: "a+b/c=", AuthStyle: style}
	o.Transport = webhookTo(t, Options{}, issue).transport
	return webhookTo(t, Options{OAuth2: o}, api)
}

func TestATokenIsSentAsBearerAndKeptWhateverTheAnswersForm(t *testing.T) {
	for answer, tokensInTwoHours := range map[string]int{
		`{"access_token": "T0KEN", "token_type": "BearerToken", "expires_in": "5000"}`: 2,
		`{"access_token": "T0KEN", "expires_in": 3599.0}`:                              3,
		`{"access_token": "T0KEN", "expires_in": -1}`:                                  1,
		`{"access_token": "T0KEN", "expires_in": 1e30}`:                                1,
		`{"access_token": "T0KEN", "expires_in": null}`:                                1,
		`access_token=T0KEN&token_type=bearer&expires_in=5000`:                         2,
	} {
		synctest.Test(t, func(t *testing.T) {
			issued := 0
			w := withIssuer(t, "", func(w http.ResponseWriter, _ *http.Request) {
				issued++
				fmt.Fprint(w, answer)
			}, func(_ http.ResponseWriter, r *http.Request) {
				assert.Equal(t, "Bearer T0KEN", r.Header.Get("Authorization"))
			})
			for range 121 {
				require.NoError(t, w.Call(t.Context(), order(), 1).Err, answer)
				time.Sleep(time.Minute)
			}
			assert.Equal(t, tokensInTwoHours, issued, answer)
		})
	}
}

func TestRefusalsThatNoTokenMendsCostFewTokens(t *testing.T) {
	for _, status := range []int{401, 403} {
		synctest.Test(t, func(t *testing.T) {
			var minutes []int
			began := time.Now()
			w := withIssuer(t, "", func(w http.ResponseWriter, _ *http.Request) {
				minutes = append(minutes, int(time.Since(began).Minutes()))
				fmt.Fprint(w, `{"access_token": "T0KEN"}`)
			}, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
			for range 400 {
				assert.Equal(t, sink.Down, w.Call(t.Context(), order(), 1).Outcome)
				time.Sleep(30 * time.Second)
			}
			assert.Equal(t, []int{0, 0, 1, 3, 7, 15, 31, 63, 123, 183}, minutes)
		})
	}
}

func TestATokenThatKeepsDyingEarlyIsReplacedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		valid := func() string { return fmt.Sprint("token-", time.Now().Unix()/120) }
		w := withIssuer(t, "", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"access_token": %q}`, valid())
		}, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer "+valid() {
				w.WriteHeader(http.StatusForbidden)
			}
		})
		for range 100 {
			require.NoError(t, w.Call(t.Context(), order(), 1).Err)
			time.Sleep(30 * time.Second)
		}
	})
}

func TestTheOtherStyleIsTriedOnlyForAWrongClient(t *testing.T) {
	const basic, raw, body = "basic shop+1:a%2Bb%2Fc%3D", "basic shop 1:a+b/c=", "body shop 1:a+b/c="
	for _, c := range []struct {
		style  string
		status int
		code   string
		asked  []string
	}{
		{"", 401, "invalid_client", []string{basic, body}},
		{"", 400, "invalid_request", []string{basic, body}},
		{"", 400, "invalid_scope", []string{basic}},
		{"", 429, "slow_down", []string{basic}},
		{"", 503, "", []string{basic}},
		{AuthBasic, 401, "invalid_client", []string{basic}},
		{AuthBasicRaw, 401, "invalid_client", []string{raw}},
		{AuthBody, 401, "invalid_client", []string{body}},
	} {
		var asked []string
		w := withIssuer(t, c.style, func(w http.ResponseWriter, r *http.Request) {
			if id, secret, ok := r.BasicAuth(); ok {
				asked = append(asked, "basic "+id+":"+secret)
			} else {
				asked = append(asked, "body "+r.FormValue("client_id")+":"+r.FormValue("client_secret"))
			}
			w.Header().Set("Retry-After", fmt.Sprint(len(asked)))
			w.WriteHeader(c.status)
			fmt.Fprintf(w, `{"error": %q}`, c.code)
		}, nil)
		reply := w.Call(t.Context(), order(), 1)
		assert.Equal(t, c.asked, asked, c)
		assert.ErrorContains(t, reply.Err, c.code)
		assert.Equal(t, time.Second, reply.RetryAfter, "that of the first answer")
	}
}
