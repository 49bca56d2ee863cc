package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"time"
)

// A figure is a quantity that a run measures, with the unit in which it is shown.
type figure struct{ name, unit string }

// figures are the values that one run has measured.
type figures map[figure]float64

// A schedule says how often a measurement runs, and whether other measurements run at the same time.
type schedule int

const (
	everyRun   schedule = iota // run as often as the flag -runs says, taking turns with the other measurements
	once                       // run only once, because it takes too long to repeat
	together                   // run once, at the same time as the other "together" measurements; it mostly waits
	throughout                 // run once, in the background of all other measurements; it idles for a minute or more
)

// A measurement is one workload on one system, such as relay or NATS. Several rows of the output table can show results
// of the same measurement.
type measurement struct {
	system, workload string
	schedule         schedule
	run              func(*trial) figures
	// noBaseline is set if the workload is not run on the binary that the flag -baseline names. The possible reasons
	// are that the workload's nodes run inside the benchmark's own process, that an earlier release lacks a feature
	// that the workload uses, or that the workload takes too long.
	noBaseline bool
	// retries is how often a failed run is repeated. Only a peer has any.
	retries int

	binary   string       // the path of the relay binary to run; empty means options.relay
	baseline *measurement // the same workload on the binary that the flag -baseline names; may be nil

	results []figures
	err     error
}

func measure(system, workload string, s schedule, run func(*trial) figures) *measurement {
	return &measurement{system: system, workload: workload, schedule: s, run: run}
}

func (m *measurement) withoutBaseline() *measurement {
	m.noBaseline = true
	return m
}

func (m *measurement) onlyOnce() *measurement {
	m.schedule = once
	return m
}

func (m *measurement) needsNATS() bool { return strings.HasPrefix(m.system, "NATS") }

// plan returns the measurements that the rows need, without repeats. If withBases is set, it also includes the
// measurement that each row is compared with (row.base).
func plan(rows []row, withBases bool) (list []*measurement) {
	for _, r := range rows {
		if !slices.Contains(list, r.subject) {
			list = append(list, r.subject)
		}
		if withBases && r.base != nil && !slices.Contains(list, r.base) {
			list = append(list, r.base)
		}
	}
	return list
}

// measureAll runs every measurement once, then runs the repeated measurements again, and so on. Taking turns in this
// way makes a slow period of the machine affect all measurements alike. A measurement that fails does not stop the
// other measurements.
func measureAll(ctx context.Context, o options, list []*measurement) (err error) {
	begin := func(wg *sync.WaitGroup, s schedule) {
		for _, m := range list {
			if m.schedule == s {
				wg.Go(func() { m.take(ctx, o) })
			}
		}
	}
	var wg, brief sync.WaitGroup
	begin(&wg, throughout)
	begin(&brief, together)
	brief.Wait()
	for run := range o.runs {
		for _, m := range list {
			if m.schedule == everyRun || m.schedule == once && run == 0 {
				m.take(ctx, o)
			}
		}
	}
	wg.Wait()
	for _, m := range list {
		err = errors.Join(err, m.err)
	}
	return errors.Join(err, ctx.Err())
}

// take runs the measurement once and adds the result. It does nothing if an earlier run failed.
func (m *measurement) take(ctx context.Context, o options) {
	if m.err != nil || ctx.Err() != nil {
		return
	}
	o.relay = cmp.Or(m.binary, o.relay)
	name := m.workload + " on " + m.system
	start := time.Now()
	found, err := runTrial(ctx, o, len(m.results) == 0, m.run)
	for retry := 0; err != nil && retry < m.retries; retry++ {
		log.Printf("%s: trying again after: %v", name, err)
		found, err = runTrial(ctx, o, len(m.results) == 0, m.run)
	}
	if err != nil {
		m.err = fmt.Errorf("%s: %w", name, err)
		log.Printf("%s: failed", name)
		return
	}
	m.results = append(m.results, found)
	log.Printf("%s (%.1f s): %s", name, time.Since(start).Seconds(), found)
}

// values returns the value of the quantity f from each run, in ascending order. It returns nil if any run failed.
func (m *measurement) values(f figure) (values []float64) {
	if m == nil || m.err != nil {
		return nil
	}
	for _, found := range m.results {
		values = append(values, found[f])
	}
	slices.Sort(values)
	return values
}

func (found figures) String() string {
	var parts []string
	for f, v := range found {
		parts = append(parts, f.name+" "+f.format(v))
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
