package transport

import (
	"errors"
	"net/http"
	"sync"
)

// These sizes reserve the end of the memory budget for smaller requests. Only a request of up to smallRequest bytes may
// use the last 1/8 of the budget, and only a request of up to tinyRequest bytes may use the last 1/32. With 64 MiB,
// large requests stop at 56 MiB and small requests at 62 MiB. So ordinary traffic keeps moving while many uploads are
// large or stalled.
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

// An account records how many bytes of the shared memory budget one request uses.
type account struct {
	budget  *budget
	charged int64
}

// charge takes n more bytes from the memory budget, or returns errBusy. Two rules make sure that some requests finish
// when many compete. First, a refused request immediately gives back all the bytes that it has taken. Second, a request
// is never refused if the other requests together use at most an eighth of the budget.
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
