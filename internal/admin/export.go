package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/relay/relay/internal/api"
)

// incomplete is the text at the start of the last line of a failed export of dead letters. That line is not JSON, so no
// program that reads the saved file can mistake the file for a whole export.
const incomplete = "the export is incomplete: "

const exportType = "application/x-ndjson"

// deadFields are the extra JSON fields of an exported dead letter. Each exported line is a message in the format of
// /v1/batch, plus these fields.
type deadFields struct {
	Node        string `json:"node,omitempty"`
	Destination string `json:"destination"`
	Reason      string `json:"reason"`
	Error       string `json:"error"`
	Attempts    int    `json:"attempts"`
	// Replay is always true, so that the exported line is a replay when an operator sends it again. Otherwise dedupe,
	// which has seen the id, would drop the message.
	Replay bool `json:"replay"`
	// Conflict is set if the message reused the id of an earlier message with different content, and an operator has
	// replayed it. Exporting the flag makes a webhook get the same Idempotency-Key header as in that replay.
	Conflict bool `json:"conflict,omitempty"`
}

// export answers GET /v1/dead/export with one line for each dead letter.
func (s server) export(w http.ResponseWriter, r *http.Request) error {
	q, err := readQuery(r)
	if err != nil {
		return err
	}
	q.State = api.Dead
	q.Details = true
	q.Limit = maxLimit
	lines, next, err := s.exportPage(r.Context(), q)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", exportType)
	for write(w, lines) == nil && next != "" {
		q.After = next
		lines, next, err = s.exportPage(r.Context(), q)
		if err != nil {
			// The status 200 has already been sent. So end the output with a line that marks it as incomplete, and
			// break the connection.
			_ = write(w, fmt.Appendf(nil, "%s%q\n", incomplete, err))
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
	}
	return nil
}

func (s server) exportPage(ctx context.Context, q api.Query) (lines []byte, next string, err error) {
	page, err := s.page(ctx, q)
	if err != nil {
		return nil, "", err
	}
	for _, m := range page.Messages {
		if m.Envelope == nil {
			return nil, "", fmt.Errorf("the payload of dead letter %q cannot be read", m.ID)
		}
		fields, err := json.Marshal(deadFields{
			Node:        m.Node,
			Destination: m.Destination,
			Reason:      m.Reason,
			Error:       m.LastError,
			Attempts:    m.Attempts,
			Replay:      true,
			Conflict:    m.Envelope.Conflict,
		})
		if err != nil {
			return nil, "", err
		}
		lines = append(lines, merge(m.Envelope.AppendJSON(nil), fields)...)
		lines = append(lines, '\n')
	}
	return lines, page.Next, nil
}
