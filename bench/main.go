// Command bench measures relay and NATS JetStream on the same workloads, and prints a Markdown table.
//
// Each run starts real processes at their default settings, on loopback and on the real disk. A result is reported only
// if every message arrived. bench reads /proc, so it runs on Linux only.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
)

const natsPackage = "github.com/nats-io/nats-server/v2@v2.15.3"

// options are the command's flags.
type options struct {
	only                  *regexp.Regexp
	scale                 float64
	runs                  int
	peer, wide, verbose   bool
	relay, baseline, nats string
	svg, page, dir        string
}

func main() {
	log.SetFlags(0)
	if job := os.Getenv(plainJob); job != "" {
		if err := runPlainJob(job); err != nil {
			log.Fatal(err)
		}
		return
	}
	o := options{only: regexp.MustCompile("")}
	flag.TextVar(o.only, "only", o.only, "run only the workloads whose names match this `regexp`")
	flag.Float64Var(&o.scale, "scale", 1,
		"multiply message counts by this; below 1, it also shortens the outage and the idle time")
	flag.IntVar(&o.runs, "runs", 3, "report the median of this many runs")
	flag.BoolVar(&o.peer, "peer", true, "measure the peers too")
	flag.BoolVar(&o.wide, "wide", false, "run the wide set, each workload at two sizes, in place of the comparison")
	flag.BoolVar(&o.verbose, "v", false, "log each process's CPU seconds and peak memory")
	flag.StringVar(&o.relay, "relay", "", "use this relay `binary` (default: build one)")
	flag.StringVar(&o.baseline, "baseline", "",
		"also run this other relay `binary` in turn, and show each row beside it")
	flag.StringVar(&o.nats, "nats", "", "use this nats-server `binary` (default: install "+natsPackage+")")
	flag.StringVar(&o.svg, "svg", "", "write a chart of the headline rows to this `file`")
	flag.StringVar(&o.page, "page", "", "replace the figures in this Markdown `file` with those of a whole run")
	flag.StringVar(&o.dir, "dir", "",
		"keep binaries and data under this `directory`, on a real disk (default: in the user's cache)")
	flag.Parse()
	if flag.NArg() > 0 || o.scale <= 0 || o.runs < 1 {
		log.Fatal("bench takes no arguments, and -scale and -runs must be positive")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options) error {
	var rows []row
	sections := comparison()
	table := comparisonTable
	for _, s := range sections {
		rows = append(rows, s.rows...)
	}
	if o.wide {
		rows = wideSet()
		table = wideTable
	}
	rows = slices.DeleteFunc(rows, func(r row) bool { return !o.only.MatchString(r.name) })
	if len(rows) == 0 {
		return fmt.Errorf("no workload's name matches %q", o.only)
	}
	if o.svg != "" && (!o.peer || !slices.ContainsFunc(rows, row.charted)) {
		return errors.New("-svg needs a headline row of the comparison, and its peer")
	}
	if o.page != "" {
		if o.wide || !o.peer || o.only.String() != "" {
			return errors.New("-page needs the whole comparison")
		}
		if _, _, err := readPage(o.page); err != nil {
			return err
		}
	}
	measurements := plan(rows, o.peer || o.wide)
	if o.baseline != "" {
		if _, err := exec.LookPath(o.baseline); err != nil {
			return fmt.Errorf("-baseline: %w", err)
		}
		measurements = withBaselines(measurements, o.baseline)
	}
	if err := o.prepare(ctx, slices.ContainsFunc(measurements, (*measurement).needsNATS)); err != nil {
		return err
	}
	machine, err := describeMachine(o)
	if err != nil {
		return err
	}

	err = measureAll(ctx, o, measurements)
	const legend = "A figure is a median, with the least and the most; one with no range ran once."
	fmt.Printf("%s\n%s\n\n%s", machine, legend, table(rows))
	if o.baseline != "" {
		fmt.Printf("\n%s", baselineTable(rows, o.wide))
	}
	if err == nil && o.svg != "" {
		err = os.WriteFile(o.svg, []byte(chart(rows)), 0o644)
	}
	if err == nil && o.page != "" {
		err = writePage(o.page, machine, sections)
	}
	return err
}

// prepare creates the working directory. It builds relay, and nats-server if needsNATS is set, unless a flag names an
// existing binary.
func (o *options) prepare(ctx context.Context, needsNATS bool) (err error) {
	if o.dir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return err
		}
		o.dir = filepath.Join(cache, "relay-bench")
	}
	o.dir, err = filepath.Abs(o.dir)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(o.dir, 0o700); err != nil {
		return err
	}
	if o.relay == "" {
		o.relay = filepath.Join(o.dir, "relay")
		if err := o.install(ctx, "./cmd/relay"); err != nil {
			return err
		}
	}
	if o.nats == "" && needsNATS {
		o.nats = filepath.Join(o.dir, "nats-server")
		return o.install(ctx, natsPackage)
	}
	return nil
}

// install builds a Go package of relay. It builds in relay's own module, so that the dependencies of the benchmark
// module do not change the binary.
func (o *options) install(ctx context.Context, pkg string) error {
	log.Println("building", pkg)
	cmd := exec.CommandContext(ctx, "go", "install", pkg)
	cmd.Dir = ".."
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+o.dir)
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("go install %s: %w", pkg, err)
	}
	return nil
}
