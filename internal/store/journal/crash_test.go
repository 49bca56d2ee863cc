package journal

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/relay/relay/internal/testkit/memfs"
)

// A model remembers every commit that a test has made, and whether Append succeeded. It outlives the journal's
// restarts, so that the test can check what the journal must still have.
type model struct {
	commits []*promise
	dropped uint64 // the records before this position may have been dropped
}

// A promise is what a test remembers about one commit. If the commit is atomic, it also sets a note whose key is the
// commit's name.
type promise struct {
	name     string
	bodies   []string
	atomic   bool
	end      uint64 // the position after the commit, if Append got as far as giving the entries positions
	lazy     bool   // Append succeeded, and nothing has synced the commit yet
	required bool   // the commit must be in the journal from now on
}

func (l *model) commit(j *Journal, size int, atomic, lazy bool) {
	p := &promise{name: fmt.Sprint("c", len(l.commits)), atomic: atomic}
	p.bodies = []string{p.name + "a" + strings.Repeat(".", size), p.name + "b"}
	c := Commit{Entries: entries(p.bodies...), Lazy: lazy}
	if atomic {
		c.Notes = Notes{p.name: []byte("noted")}
	}
	l.commits = append(l.commits, p)
	err := j.Append(c)
	p.end = c.Entries[1].End().Position
	p.lazy = err == nil
	for _, q := range l.commits {
		q.required = q.required || (q.lazy && err == nil && !lazy)
	}
}

func (l *model) drop(j *Journal, before uint64) {
	l.dropped = max(l.dropped, before)
	_ = j.Drop(before)
}

// audit checks that a newly opened journal has every acknowledged commit, in order. Any other commit that it finds
// complete must also survive all later crashes.
func (l *model) audit(t require.TestingT, j *Journal) {
	rest := read(t, j)
	require.Zero(t, j.Damaged())
	for _, p := range l.commits {
		found := 0
		for found < len(p.bodies) && len(rest) > 0 && rest[0] == p.bodies[found] {
			found++
			rest = rest[1:]
		}
		whole := found == len(p.bodies)
		noted := j.Note(p.name) != nil
		there := whole || (found == 0 && p.end <= l.dropped)
		require.True(t, !p.required || (there && noted == p.atomic), "%s was acknowledged, and is lost", p.name)
		require.True(t, !p.atomic || (noted && there) || (!noted && found == 0), "%s is not atomic", p.name)
		p.required = p.required || whole
		p.lazy = false
	}
	require.Empty(t, rest, "altered, repeated or out of order")
}

// live acts as one run of the daemon: it opens the journal, appends commits and drops old segments. Like the daemon, it
// continues after errors.
func (l *model) live(disk *memfs.FS, steps int) {
	j, err := Open(Options{FS: disk, Dir: testDir, SegmentBytes: 2000})
	if err != nil {
		return
	}
	for i := range steps {
		l.commit(j, 700, i%2 == 0, i%3 == 1)
		if i == 4 || i == 6 {
			l.drop(j, j.Head().Position-uint64(4*(6-i)))
		}
	}
}

func (l *model) clone() *model {
	c := &model{dropped: l.dropped}
	for _, p := range l.commits {
		c.commits = append(c.commits, new(*p))
	}
	return c
}

// survive opens the journal as the next process would, and checks its contents. It then appends one commit, cuts the
// power, and checks the contents again.
func (l *model) survive(t *testing.T, disk *memfs.FS) {
	l = l.clone()
	j := open(t, disk, roomy)
	l.audit(t, j)
	l.commit(j, 0, true, false)
	require.True(t, l.commits[len(l.commits)-1].required)
	l.audit(t, open(t, disk.Crash(memfs.KeepNone), roomy))
}

// sweep runs model.live once for each kind of fault at each file system call. After each run, it checks the journal
// after a kill and after power cuts.
func sweep(t *testing.T, base *memfs.FS, before *model, steps int) {
	faults := map[string]func(n int) memfs.Hook{
		"power cut":   func(n int) memfs.Hook { return memfs.FailAt(n, memfs.ErrPowerCut) },
		"EIO":         func(n int) memfs.Hook { return memfs.FailAt(n, memfs.ErrIO) },
		"ENOSPC":      func(n int) memfs.Hook { return memfs.FailAt(n, memfs.ErrNoSpace) },
		"short write": func(n int) memfs.Hook { return memfs.FailAt(n, memfs.ErrShortWrite) },
		"EIO, then no time to react": func(n int) memfs.Hook {
			return func(c memfs.Call) error { return map[int]error{n: memfs.ErrIO, n + 1: memfs.ErrPowerCut}[c.N] }
		},
	}
	dry := base.Kill()
	before.clone().live(dry, steps)
	for name, fault := range faults {
		for n := 1; n <= dry.Calls(); n++ {
			t.Run(fmt.Sprintf("%s at call %d", name, n), func(t *testing.T) {
				disk := base.Kill()
				l := before.clone()
				disk.SetHook(fault(n))
				l.live(disk, steps)
				l.survive(t, disk.Kill())
				for _, keep := range []memfs.Keep{memfs.KeepNone, memfs.KeepAll, memfs.KeepSome(uint64(n))} {
					l.survive(t, disk.Crash(keep))
				}
			})
		}
	}
}

func TestNoFaultAtAnyCallLosesOrSplitsACommit(t *testing.T) {
	sweep(t, memfs.New(), &model{}, 8)
}

func TestNoFaultDuringRecoveryLosesOrSplitsACommit(t *testing.T) {
	disk := memfs.New()
	l := &model{}
	j := open(t, disk, roomy)
	for i := range 4 {
		l.commit(j, 700, true, i > 0)
	}
	for _, p := range l.commits {
		// The simulated process ends here. Its commits that were never synced may now be lost, even if the next process
		// syncs the journal.
		p.lazy = false
	}
	t.Run("killed", func(t *testing.T) { sweep(t, disk.Kill(), l, 1) })
	t.Run("torn", func(t *testing.T) { sweep(t, disk.Crash(memfs.KeepSome(1)), l, 1) })
}

func TestRandomHistoriesKeepEveryPromise(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := memfs.New()
		l := &model{}
		segmentBytes := rapid.Int64Range(1, 5000).Draw(t, "segment bytes")
		j := open(t, disk, segmentBytes)
		restart := func(next *memfs.FS) {
			disk = next
			j = open(t, next, segmentBytes)
			l.audit(t, j)
		}
		t.Repeat(map[string]func(*rapid.T){
			"commit": func(t *rapid.T) {
				size := rapid.IntRange(0, 1500).Draw(t, "size")
				atomic := rapid.Bool().Draw(t, "atomic")
				lazy := rapid.Bool().Draw(t, "lazy")
				l.commit(j, size, atomic, lazy)
			},
			"drop": func(t *rapid.T) { l.drop(j, rapid.Uint64Range(0, j.Head().Position).Draw(t, "before")) },
			"fail soon": func(t *rapid.T) {
				faults := []error{memfs.ErrIO, memfs.ErrShortWrite, memfs.ErrPowerCut}
				fault := rapid.SampledFrom(faults).Draw(t, "fault")
				disk.SetHook(memfs.FailAt(disk.Calls()+rapid.IntRange(1, 12).Draw(t, "calls"), fault))
			},
			"kill":  func(*rapid.T) { restart(disk.Kill()) },
			"crash": func(t *rapid.T) { restart(disk.Crash(memfs.KeepSome(rapid.Uint64().Draw(t, "seed")))) },
		})
		restart(disk.Crash(memfs.KeepNone))
	})
}

func TestAJournalBehavesLikeASliceAndAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := memfs.New()
		bodies := []string{}
		notes := Notes{}
		total := Tally{}
		j := open(t, disk, tiny)
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				body := rapid.String().Draw(t, "body")
				write(t, j, body)
				bodies = append(bodies, body)
				total = total.Plus(Tally{2, uint64(len(body))})
			},
			"note": func(t *rapid.T) {
				key := rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "key")
				value := rapid.SliceOfN(rapid.Byte(), 0, 2).Draw(t, "value")
				j.SetNote(key, value)
				notes[key] = value
				maps.DeleteFunc(notes, func(_ string, value []byte) bool { return len(value) == 0 })
			},
			"drop": func(t *rapid.T) {
				before := rapid.Uint64Range(j.First(), j.Head().Position).Draw(t, "before")
				require.NoError(t, j.Drop(before))
				require.LessOrEqual(t, j.First(), before)
			},
			"reopen": func(t *rapid.T) {
				require.NoError(t, j.Close())
				disk = disk.Crash(memfs.KeepNone)
				j = open(t, disk, tiny)
			},
			"": func(t *rapid.T) {
				from := rapid.Uint64Range(0, j.Head().Position).Draw(t, "from")
				require.True(t, slices.Equal(bodies[max(from, j.First())/2:], readFrom(t, j, Place{Position: from})))
				require.Equal(t, total, j.Head().Totals.Of("d"))
				require.Equal(t, notes, j.Notes(""))
			},
		})
	})
}
