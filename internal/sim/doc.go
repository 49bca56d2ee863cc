// Package sim tests relay's promises on whole systems. It holds only tests.
//
// Real nodes run under testing/synctest, on memfs and on a network in memory, between producers and
// models of a webhook and of Redis. A test injects faults, heals them, demands that everything
// drains and that space comes back, and then compares what the sinks hold with what was accepted.
//
//	go test ./internal/sim                                   a quick, fixed sample
//	go test ./internal/sim -run Simulation -seeds 2000       seeds 1 to 2000
//	go test ./internal/sim -run Simulation -seed 17 -v       one seed, with its history
//	go test ./internal/sim -run Sweep -sweep                 a fault at every filesystem call
//
// Odd seeds are strict: they have one secondary, and no restore, clone, rollback, damage or clock jump.
// A seed fixes the topology, the traffic and the faults. It does not fix the order of goroutines or
// relay's own jitter, so a failure may need -count to show again.
//
// A bubble has one clock. Clocks therefore jump only while every node is down, and all together.
// Filesystem calls take no time.
package sim
