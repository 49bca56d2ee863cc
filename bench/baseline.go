package main

// withBaselines returns the given measurements, with a copy added after each measurement of relay. The copy runs the
// same workload on the given binary, which is the other build of relay that the flag -baseline names.
func withBaselines(list []*measurement, binary string) (both []*measurement) {
	for _, m := range list {
		both = append(both, m)
		if m.system == "relay" && !m.noBaseline {
			m.baseline = measure("baseline", m.workload, m.schedule, m.run)
			m.baseline.binary = binary
			both = append(both, m.baseline)
		}
	}
	return both
}

// baselineTable returns a Markdown table that compares each row's result with the result of the binary that the flag
// -baseline names. With the flag -wide, each row is shown twice, once for each workload size.
func baselineTable(rows []row, wide bool) string {
	table := line("name", "workload", "relay", "baseline", "ratio") + "|---|---|--:|--:|--:|\n"
	add := func(r row, size string, m *measurement) {
		if m.baseline != nil {
			r.subject = m
			r.base = m.baseline
			table += line("`"+r.name+"`"+size, r.title, cell(m, r.figure), cell(m.baseline, r.figure), ratioCell(r))
		}
	}
	for _, r := range rows {
		if wide {
			add(r, " 1×", r.base)
			add(r, " 10×", r.subject)
		} else {
			add(r, "", r.subject)
		}
	}
	return table + "\nThe ratio is relay's figure over the baseline's. " +
		"More is better for a speed, and less for a time or a size.\n"
}
