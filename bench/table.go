package main

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/prometheus/procfs"
)

// describeMachine returns the heading for the results. It names the hardware, the Go version and the number of runs.
func describeMachine(o options) (string, error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, err := fs.CPUInfo()
	if err != nil {
		return "", err
	}
	memory, err := fs.Meminfo()
	if err != nil {
		return "", err
	}
	mounts, err := procfs.GetMounts()
	if err != nil {
		return "", err
	}
	disk := &procfs.MountInfo{}
	for _, m := range mounts {
		if strings.HasPrefix(o.dir+"/", strings.TrimSuffix(m.MountPoint, "/")+"/") &&
			len(m.MountPoint) >= len(disk.MountPoint) {
			disk = m
		}
	}
	if disk.FSType == "tmpfs" {
		return "", fmt.Errorf("%s is in memory, where a sync costs nothing; give -dir a place on a disk", o.dir)
	}
	memoryGiB := float64(*memory.MemTotalBytes) / (1 << 30)
	hardware := fmt.Sprintf("%s, %d cores, %.0f GiB, %s", cpus[0].ModelName, runtime.NumCPU(), memoryGiB, disk.FSType)
	software := fmt.Sprintf("%s/%s, %s", runtime.GOOS, runtime.GOARCH, runtime.Version())
	text := fmt.Sprintf("%s; %s. Runs: %d.", hardware, software, o.runs)
	if o.scale != 1 {
		text += fmt.Sprintf("\n**Sizes are %g times those that the rows name.**", o.scale)
	}
	return text, nil
}

func comparisonTable(rows []row) string {
	table := line("name", "workload", "relay", "peer", "ratio", "target", "met") + "|---|---|--:|--:|--:|---|---|\n"
	for _, r := range rows {
		peer := cell(r.base, r.figure)
		if peer != "" {
			peer = r.base.system + ": " + peer
		}
		ours := cell(r.subject, r.figure)
		goal := r.target.describe(r.figure)
		table += line("`"+r.name+"`", r.title, ours, peer, ratioCell(r), goal, r.verdict(r.subject))
	}
	return table
}

func ratioCell(r row) string {
	if v, ok := r.ratio(); ok && v < 0.01 {
		return "<0.01×"
	} else if ok {
		return fmt.Sprintf("%.2f×", v)
	}
	return ""
}

// steepGrowth is the threshold for showing a row in bold. A row is bold if its time per message grows by at least this
// factor when the workload is ten times larger.
const steepGrowth = 1.5

func wideTable(rows []row) string {
	table := line("name", "workload at 1×", "1×", "10×", "growth", "target", "met")
	table += "|---|---|--:|--:|--:|---|---|\n"
	for _, r := range rows {
		table += line("`"+r.name+"`", r.title, cell(r.base, r.figure), cell(r.subject, r.figure), growth(r),
			r.target.describe(r.figure), r.verdict(r.base, r.subject))
	}
	return table + "\nGrowth is 10× over 1×: " +
		"of the time per message for a speed, where 1 is linear, and else of the figure itself.\n"
}

func growth(r row) string {
	v, ok := r.ratio()
	switch {
	case !ok:
		return ""
	case r.figure.unit != perSecond:
		return fmt.Sprintf("%.2f", v)
	case 1/v >= steepGrowth:
		return fmt.Sprintf("**%.2f**", 1/v)
	}
	return fmt.Sprintf("%.2f", 1/v)
}

func cell(m *measurement, f figure) string {
	values := m.values(f)
	switch {
	case m != nil && m.err != nil:
		return "**failed**"
	case len(values) == 0:
		return ""
	case len(values) == 1:
		return f.format(values[0])
	}
	return fmt.Sprintf("%s (%s–%s)", f.format(median(values)), number(values[0]), number(values[len(values)-1]))
}

func line(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
