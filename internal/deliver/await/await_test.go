package await

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/transport"
)

// A slowTracer takes 10 ms for each update. All its messages are delivered at one moment.
type slowTracer struct {
	delivered      atomic.Bool
	looks, updates atomic.Int32
}

func (s *slowTracer) Update(_ context.Context, traces []*operate.Trace) error {
	s.updates.Add(1)
	time.Sleep(10 * time.Millisecond)
	for _, t := range traces {
		t.Found = true
		t.Receipt.State = map[bool]string{true: "delivered", false: "pending"}[s.delivered.Load()]
	}
	return nil
}

func (s *slowTracer) Changed(_ context.Context, traces []*operate.Trace) ([]*operate.Trace, error) {
	s.looks.Add(1)
	if s.delivered.Load() {
		return traces, nil
	}
	return nil, nil
}

func TestWaitersShareTheirLooksAndCostNothingWhileNothingMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracer := &slowTracer{}
		desk := NewDesk(tracer)
		var waiting sync.WaitGroup
		for i := range 1000 {
			waiting.Go(func() {
				receipt, err := desk.Receipt(t.Context(), transport.MessageName{ID: fmt.Sprint(i)}, time.Hour)
				assert.NoError(t, err)
				assert.True(t, receipt.Delivered())
			})
		}
		time.Sleep(time.Second)
		looks := tracer.looks.Load()
		time.Sleep(time.Minute)
		assert.Equal(t, looks, tracer.looks.Load())

		tracer.delivered.Store(true)
		desk.Progressed()
		waiting.Wait()
		assert.LessOrEqual(t, tracer.updates.Load(), int32(3))
		time.Sleep(time.Second)
	})
}

func TestAWaitEndsWithItsTimeOrWithTheDesk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		desk := NewDesk(&slowTracer{})
		receipt, err := desk.Receipt(t.Context(), transport.MessageName{}, time.Minute)
		assert.NoError(t, err)
		assert.Equal(t, "pending", receipt.State)

		time.AfterFunc(time.Minute, desk.Close)
		_, err = desk.Receipt(t.Context(), transport.MessageName{}, time.Hour)
		assert.ErrorIs(t, err, errStopping)
		time.Sleep(time.Second)
	})
}
