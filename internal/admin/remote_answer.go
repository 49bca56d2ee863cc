package admin

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/relay/relay/transport"
)

// heldBytes is how much of a site's answer head office reads before it starts its own answer. If the site fails within
// that part, the caller gets a clear error, and not a connection that breaks off.
const heldBytes = 1 << 20

// copyAnswer writes a site's answer to w. It returns an error only if it has written nothing.
//
// The answer is untrusted. None of its headers is copied, and it cannot have a type that a browser would show as a page
// or run as a script.
func copyAnswer(w http.ResponseWriter, resp *http.Response) error {
	if resp.StatusCode != http.StatusOK {
		return copyProblem(w, resp)
	}
	var source io.Reader = resp.Body
	contentType := resp.Header.Get("Content-Type")
	isJSON := contentType == "application/json" || contentType == exportType
	if isJSON {
		source = jsonReader{source}
	}
	body := bufio.NewReader(source)
	piece, err := nextPiece(body, contentType)
	if err != nil {
		return err
	}

	if !isJSON {
		contentType = "application/octet-stream"
		w.Header().Set("Content-Disposition", "attachment")
	}
	w.Header().Set("Content-Type", contentType)
	for len(piece) > 0 && write(w, piece) == nil {
		piece, err = nextPiece(body, contentType)
		if err != nil {
			breakOff(w, contentType, err)
		}
	}
	return nil
}

// nextPiece reads about heldBytes of an answer, or returns nothing at its end. A piece of an export ends with a whole
// line, so that an export that breaks off has no half of a message.
func nextPiece(body *bufio.Reader, contentType string) ([]byte, error) {
	piece, err := io.ReadAll(io.LimitReader(body, heldBytes))
	if err != nil || contentType != exportType || len(piece) < heldBytes {
		return piece, err
	}
	rest, err := body.ReadBytes('\n')
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return append(piece, rest...), err
}

// breakOff cuts the connection of an answer that has begun, so that the caller cannot mistake it for a whole answer. An
// export first gets a last line that says why.
func breakOff(w http.ResponseWriter, contentType string, cause error) {
	if contentType == exportType {
		_ = write(w, fmt.Appendf(nil, "%s%q\n", incomplete, cause))
	}
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

// copyProblem writes a site's error as one line of printable text. It allows only the statuses that the admin API uses
// for errors. A redirect could send the caller elsewhere, and a 401 would make the dashboard ask for a token.
func copyProblem(w http.ResponseWriter, resp *http.Response) error {
	switch resp.StatusCode {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed,
		http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusInternalServerError,
		http.StatusServiceUnavailable:
		transport.WriteProblem(w, resp.StatusCode, transport.ReadProblem(resp).Detail)
		return nil
	}
	return fmt.Errorf("its status is %d", resp.StatusCode)
}

// A jsonReader reads JSON, and fails at a control character that JSON never has. So a site cannot move the cursor of a
// terminal that shows the answer.
type jsonReader struct{ io.Reader }

func (j jsonReader) Read(p []byte) (int, error) {
	n, err := j.Reader.Read(p)
	isControl := func(r rune) bool { return r < ' ' && r != '\n' && r != '\r' && r != '\t' }
	if bytes.ContainsFunc(p[:n], isControl) {
		return 0, errors.New("its JSON has a control character")
	}
	return n, err
}
