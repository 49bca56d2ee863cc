package loop_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relay/relay/loop"
)

// A task is written as plain sequential code, although its slow calls run in a pool while the loop does other work.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	l := loop.New(loop.Options{})
	network := l.NewPool("network", 4)

	l.Go("deliver", func(t *loop.Task) {
		defer stop()
		for attempt := 1; ; attempt++ {
			reply, err := loop.Submit(t.Context(), network, func(context.Context) (string, error) {
				if attempt < 3 {
					return "", errors.New("link down")
				}
				return "delivered", nil
			}).Await(t)
			if err == nil {
				fmt.Println(attempt, reply)
				return
			}
			fmt.Println(attempt, err)
			if t.Sleep(time.Millisecond) != nil {
				return
			}
		}
	})
	_ = l.Run(ctx)

	// Output:
	// 1 link down
	// 2 link down
	// 3 delivered
}

// Other goroutines reach the loop's state through Post and Call, with no lock.
func ExampleCall() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	l := loop.New(loop.Options{})
	pending := 0

	go func() {
		defer stop()
		l.Post("accept", func() { pending += 2 })
		fmt.Println(loop.Call(ctx, l, "status", func() int { return pending }))
	}()
	_ = l.Run(ctx)

	// Output: 2 <nil>
}
