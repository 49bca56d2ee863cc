package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/prometheus/procfs/blockdevice"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"
)

// A process is a server that one benchmark run (a trial) has started. If the server exits by itself, the run fails.
type process struct {
	t    *trial
	name string
	proc procfs.Proc
	kill func() // kills the process, and waits until it has exited
}

// command prepares to run a program without the caller's RELAY_ environment variables, which could change the
// program's default settings.
func command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RELAY_") })
	return cmd
}

// start runs a server, and returns once it listens at addr.
func (t *trial) start(name, addr, program string, args ...string) *process {
	output, err := os.Create(t.path(name + ".log"))
	t.check(err)
	defer output.Close()

	if t.traceSyncs { // run under strace; -D keeps the server, and not strace, as this process's child
		traceFile := t.path(name + ".syncs")
		straceArgs := []string{"-D", "-f", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", traceFile, program}
		args = append(straceArgs, args...)
		program = "strace"
	}
	ctx, cancel := context.WithCancel(t.ctx)
	gone := make(chan struct{})
	kill := func() {
		cancel()
		<-gone
	}
	p := &process{t: t, name: name, kill: kill}
	cmd := command(ctx, program, args...)
	cmd.Stdout = output
	cmd.Stderr = output
	t.check(cmd.Start())
	t.background(func() {
		defer close(gone)
		_ = cmd.Wait()
		if ctx.Err() == nil {
			t.failf("%s ended: %s", name, cmd.ProcessState)
		}
	})
	p.proc, err = procfs.NewProc(cmd.Process.Pid)
	t.check(err)
	t.processes = append(slices.DeleteFunc(t.processes, func(old *process) bool { return old.name == name }), p)

	t.until(func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return p
}

func (t *trial) startRedis() *redis.Client {
	addr := t.freeAddrs(1)[0]
	host, port, _ := net.SplitHostPort(addr)
	t.start("redis", addr, "redis-server", "--bind", host, "--port", port, "--dir", t.root)
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.cleanup(func() { _ = client.Close() })
	return client
}

func redisURL(c *redis.Client) string { return "redis://" + c.Options().Addr }

// cpuSeconds returns the CPU time that the process has used. It adds up the scheduler's time for each thread, which
// is more precise than the process's count of clock ticks.
func (p *process) cpuSeconds() (seconds float64) {
	threads, err := procfs.AllThreads(p.proc.PID)
	p.t.check(err)
	for _, thread := range threads {
		stat, err := thread.Schedstat()
		p.t.check(err)
		seconds += float64(stat.RunningNanoseconds) / 1e9
	}
	return seconds
}

// peakMiB returns the most memory that the process has had resident.
func (p *process) peakMiB() float64 {
	status, err := p.proc.NewStatus()
	p.t.check(err)
	return float64(status.VmHWM) / (1 << 20)
}

// syncs returns how many calls of fsync and fdatasync the process has made. It works only if trial.traceSyncs was set
// when the process started.
func (p *process) syncs() float64 {
	trace, err := os.ReadFile(p.t.path(p.name + ".syncs"))
	p.t.check(err)
	return float64(strings.Count(string(trace), "sync("))
}

// writtenBytes returns how many bytes the process has caused to be written to disk. The kernel counts them in whole
// memory pages.
func (p *process) writtenBytes() float64 {
	io, err := p.proc.IO()
	p.t.check(err)
	return float64(io.WriteBytes)
}

// deviceBytes returns the bytes that all processes have written to the trial's disk, including the filesystem's own
// journal. It returns zero if the filesystem is not on a single device.
func (t *trial) deviceBytes() float64 {
	var root unix.Stat_t
	t.check(unix.Stat(t.root, &root))
	devices, err := blockdevice.NewDefaultFS()
	t.check(err)
	all, err := devices.ProcDiskstats()
	t.check(err)
	for _, d := range all {
		if unix.Mkdev(d.MajorNumber, d.MinorNumber) == root.Dev {
			return float64(d.WriteSectors * procfs.SectorSize)
		}
	}
	return 0
}

// logTails returns the last lines that each process wrote, to explain a failure.
func (t *trial) logTails() string {
	var tails strings.Builder
	for _, p := range t.processes {
		text, _ := os.ReadFile(t.path(p.name + ".log"))
		lines := slices.Collect(strings.Lines(string(text)))
		for _, line := range lines[max(0, len(lines)-4):] {
			fmt.Fprintf(&tails, "\n    %s: %s", p.name, strings.TrimSpace(line))
		}
	}
	return tails.String()
}

// dirBytes returns the size of all files under dir.
func (t *trial) dirBytes(dir string) (total int64) {
	t.check(filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) { // a running server has just removed the file
			return nil
		}
		if err == nil && info.Mode().IsRegular() {
			total += info.Size()
		}
		return err
	}))
	return total
}
