package outbox

import (
	"errors"

	"github.com/relay/relay/internal/connect/postgres"
)

// maxRows is the most rows that one statement covers. It bounds the memory of a Read, since an item takes about 400
// bytes beside its payload.
const maxRows = 4096

// A batchSize is how many rows a statement may cover. It halves after a failure that fewer rows may avoid, and grows
// back slowly.
type batchSize int

// adjust takes the result of a statement that covered the given number of rows. It reports whether the caller can try
// again at once with fewer rows, on the same connection.
func (s *batchSize) adjust(rows int, err error) (again bool) {
	refused := hasCode(err, queryCanceled) || hasCode(err, untranslatable)
	switch {
	case err == nil && rows >= int(*s):
		*s = min(*s+*s/16+1, maxRows)
	case refused, errors.Is(err, postgres.ErrTimeout):
		*s = batchSize(max(min(rows, int(*s))/2, 1))
		return rows > 1 && refused
	}
	return false
}
