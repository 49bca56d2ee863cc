package transport

import (
	"errors"
	"net/http"
	"sync"
)

// Only a small request may use the budget's last eighth, and only a tiny one the last quarter of that. So
// ordinary traffic keeps moving through a flood of uploads that are large, or that stall.
const (
	smallRequest = 1 << 20
	tinyRequest  = 64 << 10
)

var errBusy = refusal{http.StatusServiceUnavailable, errors.New("too many bytes are in flight: try again shortly")}

// A budget bounds the memory that requests hold.
type budget struct {
	limit int64

	mu   sync.Mutex
	used int64
}

// An account is one request's part of a budget.
type account struct {
	budget *budget
	held   int64
}

// charge takes n more bytes. A request that is refused gives up all that it holds in the same step,
// and the only large request is never refused, so that of any crowd some finish.
func (a *account) charge(n int64) error {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	reserve := b.limit / 8
	others := b.used - a.held
	wanted := a.held + n
	fits := others+wanted <= b.limit-reserve
	alone := others <= reserve
	small := (wanted <= smallRequest && others+wanted <= b.limit-reserve/4) ||
		(wanted <= tinyRequest && others+wanted <= b.limit)
	if !fits && !alone && !small {
		b.used = others
		a.held = 0
		return errBusy
	}
	b.used = others + wanted
	a.held = wanted
	return nil
}

// settle gives everything back.
func (a *account) settle() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.budget.used -= a.held
	a.held = 0
}
