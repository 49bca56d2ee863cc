package transport

import (
	"errors"
	"net/http"
	"sync"
)

// Only a small request may use the last eighth of the memory budget, and only a tiny request the last quarter of that
// eighth. With 64 MiB, large requests stop at 56 MiB and small requests at 62 MiB. So ordinary traffic keeps moving
// during a flood of uploads that are large or that stall.
const (
	smallRequest = 1 << 20
	tinyRequest  = 64 << 10
)

var errBusy = refusal{http.StatusServiceUnavailable, errors.New("too many bytes are in flight: try again shortly")}

// A budget bounds the memory that all the requests in progress use together.
type budget struct {
	limit int64

	mu   sync.Mutex
	used int64
}

// An account is one request's part of a budget.
type account struct {
	budget  *budget
	charged int64
}

// charge takes n more bytes from the budget, or returns errBusy. Two rules make sure that some requests finish when
// many compete. A refused request gives back all its bytes in the same step. And a request is never refused if the
// others use at most an eighth of the budget.
func (a *account) charge(n int64) error {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()

	reserve := b.limit / 8
	others := b.used - a.charged
	wanted := a.charged + n
	fits := others+wanted <= b.limit-reserve
	alone := others <= reserve
	small := (wanted <= smallRequest && others+wanted <= b.limit-reserve/4) ||
		(wanted <= tinyRequest && others+wanted <= b.limit)

	if !fits && !alone && !small {
		b.used = others
		a.charged = 0
		return errBusy
	}
	b.used = others + wanted
	a.charged = wanted
	return nil
}

// refund gives all the account's bytes back to the budget.
func (a *account) refund() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.budget.used -= a.charged
	a.charged = 0
}
