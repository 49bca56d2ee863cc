package webhook

import (
	"io"
	"net/http"

	"github.com/relay/relay/internal/sink"
)

// readContent reads the body of a webhook's answer, up to the given number of bytes. The timeout starts again at each
// read.
func (x *exchange) readContent(response *http.Response, limit int) *sink.Content {
	defer response.Body.Close()
	c := &sink.Content{Type: response.Header.Get("Content-Type"), Location: response.Header.Get("Location")}
	if response.StatusCode == http.StatusSwitchingProtocols {
		return c
	}
	data, err := io.ReadAll(io.LimitReader(download{x, response.Body}, int64(limit)+1))
	c.Data = data[:min(len(data), limit)]
	c.Truncated = len(data) > limit || err != nil
	return c
}

// A download reads the body of a webhook's answer. Each read counts as progress, and restarts the request's timeout.
type download struct {
	exchange *exchange
	body     io.Reader
}

func (d download) Read(b []byte) (int, error) {
	d.exchange.progress()
	return d.body.Read(b)
}
