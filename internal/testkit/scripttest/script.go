// Package scripttest runs test scripts, which are the files in a package's testdata folder. A script holds commands,
// and the output that each command must give.
//
//	# A comment says what the next command shows.
//	command word key=value
//	lines of input, in the same form
//	----
//	its output
//
// Scripts run on a fake clock. `go test -rewrite` replaces the expected output in each script with the actual output,
// so that you can review the difference.
package scripttest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
)

// Commands maps the name of each script command to the function that runs it. Every script also has the command `sleep
// DURATION`.
type Commands map[string]func(Line)

// A Script is the state of one test script while it runs.
type Script struct {
	T   *testing.T
	out strings.Builder
}

// Run runs every script in the folder testdata. It calls the given function once for each script, to get the commands
// that the script may use.
func Run(t *testing.T, commands func(*Script) Commands) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) {
			s := &Script{T: t}
			known := commands(s)
			known["sleep"] = func(l Line) { time.Sleep(parse(s, l.Word(), time.ParseDuration)) }
			datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
				require.Contains(t, known, d.Cmd, d.Pos)
				l := Line{Name: d.Cmd, script: s, args: d.CmdArgs}
				for text := range strings.Lines(d.Input) {
					name, args, err := datadriven.ParseLine(strings.TrimSpace(text))
					require.NoError(t, err, d.Pos)
					l.Input = append(l.Input, Line{Name: name, script: s, args: args})
				}
				s.out.Reset()
				known[d.Cmd](l)
				synctest.Wait()
				return s.out.String()
			})
		})
	})
}

// Context returns a context that is cancelled when the script ends.
func (s *Script) Context() context.Context { return s.T.Context() }

// Say adds a line to the output of the script command that is running.
func (s *Script) Say(format string, args ...any) { fmt.Fprintf(&s.out, format+"\n", args...) }

// kibibytes matches a size such as "12.5 KiB", so that the size can be hidden in a script's output. Sizes on disk vary
// a little between runs, because the journal stores random ids, and writes some data in no fixed order.
var kibibytes = regexp.MustCompile(`[0-9.]+ KiB`)

// OK reports whether err is nil. Otherwise it adds the error to the output of the running script command.
func (s *Script) OK(err error) bool {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		s.Say("error: %v", failed.Err) // leave out the file's path, because journal files have random names
	} else if err != nil {
		s.Say("error: %s", kibibytes.ReplaceAllString(err.Error(), "N KiB"))
	}
	return err == nil
}

// Must fails the test if err is not nil. Use it for errors that no script expects.
func (s *Script) Must(err error) {
	s.T.Helper()
	require.NoError(s.T, err)
}

// A Line is a parsed line of a script: a command, or one line of a command's input. Its arguments have the form
// key=value. If the line has no argument with a given key, methods such as Text and Int return the zero value.
type Line struct {
	Name  string
	Input []Line

	script *Script
	args   []datadriven.CmdArg
}

// Word returns the first argument if it is a bare word, and "" if it has the form key=value.
func (l Line) Word() string {
	if len(l.args) == 0 || len(l.args[0].Vals) > 0 {
		return ""
	}
	return l.args[0].Key
}

// Has reports whether the line has an argument named key, with or without a value.
func (l Line) Has(key string) bool { return l.find(key) != nil }

func (l Line) find(key string) *datadriven.CmdArg {
	for i := range l.args {
		if l.args[i].Key == key {
			return &l.args[i]
		}
	}
	return nil
}

// List returns the values of the line's argument named key. For key=(a,b), it returns a and b.
func (l Line) List(key string) []string {
	if arg := l.find(key); arg != nil {
		return arg.Vals
	}
	return nil
}

// Text returns the value of the line's argument named key.
func (l Line) Text(key string) string { return strings.Join(l.List(key), ",") }

// Int returns the value of the line's argument named key. The value is a number, or a size such as 4KiB.
func (l Line) Int(key string) int { return int(parse(l.script, l.Text(key), humanize.ParseBytes)) }

// Duration returns the value of the line's argument named key. The value is a duration such as 90s.
func (l Line) Duration(key string) time.Duration {
	return parse(l.script, l.Text(key), time.ParseDuration)
}

func parse[T any](s *Script, text string, read func(string) (T, error)) (value T) {
	if text != "" {
		var err error
		value, err = read(text)
		s.Must(err)
	}
	return value
}
