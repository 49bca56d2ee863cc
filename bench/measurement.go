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

// A schedule says when a measurement runs.
type schedule int

const (
	everyRun   schedule = iota // in every round, in turn with the other measurements
	once                       // in one round only, because it takes too long to repeat
	together                   // once, while the others on this schedule run, because it mostly waits
	throughout                 // once, while all the others run, because it is idle for a minute or more
)

// A measurement is one workload on one system. Several rows can show its figures.
type measurement struct {
	system, workload string
	schedule         schedule
	run              func(*trial) figures
	// noBaseline is set if the workload is not run on the baseline binary. Either its nodes run inside the harness,
	// or an earlier release lacks a feature that it uses, or it takes too long.
	noBaseline bool

	binary   string       // the relay to run, if not the usual one
	baseline *measurement // the same workload on the baseline binary, if there is one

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

// plan lists the measurements that rows show, each once.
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

// measureAll runs the measurements in rounds, so that a slow period of the machine affects all of them alike. A
// measurement that fails does not stop the others.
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
	if err != nil {
		m.err = fmt.Errorf("%s: %w", name, err)
		log.Printf("%s: failed", name)
		return
	}
	m.results = append(m.results, found)
	log.Printf("%s (%.1f s): %s", name, time.Since(start).Seconds(), found)
}

// values returns what each run found for f, in rising order, or nothing if any run failed.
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
