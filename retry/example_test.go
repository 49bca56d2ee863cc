package retry_test

import (
	"fmt"
	"time"

	"github.com/relay/relay/retry"
)

// A link fails, stays down for a while, and is used again as soon as it is back.
func Example() {
	m := retry.New(retry.Policy{Enabled: true, Initial: time.Second, Max: 5 * time.Second})
	now := time.Now()

	m.Failed(now, 0)
	m.Observe(now, false)
	for range 4 {
		d := m.Decide(now)
		fmt.Println(d.State, d.Delay)
		now = d.Until
	}

	m.Observe(now, true)
	fmt.Println("trial:", m.Decide(now).Trial)
	m.Succeeded()
	fmt.Println(m.Decide(now).State)

	// Output:
	// waiting 1s
	// waiting 2s
	// waiting 4s
	// waiting 5s
	// trial: true
	// ready
}

func ExamplePolicy_Delay() {
	p := retry.Policy{Initial: time.Second, Max: 30 * time.Second, Multiplier: 2}
	fmt.Println(p.Delay(1, 0), p.Delay(3, 0), p.Delay(1000, 0))
	fmt.Println(p.Delay(1, 2*time.Minute))

	// Output:
	// 1s 4s 30s
	// 2m0s
}
