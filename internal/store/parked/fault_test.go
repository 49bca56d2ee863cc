package parked

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/testkit/memfs"
)

// script returns the steps of a test run: they park messages, update them, compact the store, and remove them all.
func script(r *rig) []func() error {
	change := func(c Change) func() error { return func() error { return r.Apply(c) } }
	compact := func() error { return r.Compact(context.Background(), calm) }
	var most []uint64
	for ref := uint64(3); ref < 200; ref++ {
		most = append(most, ref)
	}
	return []func() error{
		change(Change{Add: letters(0, 130)}),
		change(Change{Add: letters(130, 70), Update: []Message{{Ref: 1, State: Retrying, Error: "500"}}}),
		change(Change{Remove: most, Update: []Message{{Ref: 200, State: Behind, Keyed: true}}}),
		compact,
		change(Change{Remove: []uint64{1}}),
		compact,
		change(Change{Remove: []uint64{2, 200}}),
		compact,
	}
}

// sweep runs the steps from script once for each filesystem call that they make, and makes that call fail. If forGood
// is set, all later calls fail too. sweep passes to check the messages that the store should hold before and after the
// step that failed.
func sweep(t *testing.T, forGood bool, check func(r *rig, before, after []string)) {
	clean := newRig(t)
	history := [][]string{nil}
	calls := 0
	for _, step := range script(clean) {
		start := clean.fs.Calls()
		require.NoError(t, step())
		calls += clean.fs.Calls() - start
		history = append(history, facts(clean.all()))
	}
	require.Greater(t, clean.journal.Head().Position, uint64(402), "compaction moved messages")

	for n := range calls {
		r := newRig(t)
		failAt := r.fs.Calls() + n + 1
		r.fs.SetHook(func(c memfs.Call) error {
			if c.N == failAt || (forGood && c.N > failAt) {
				return syscall.EIO
			}
			return nil
		})
		if i := slices.IndexFunc(script(r), func(step func() error) bool { return step() != nil }); i >= 0 {
			check(r, history[i], history[i+1])
		}
	}
}

func counted(r *rig) (n int) {
	for _, count := range r.Summary(hook).Count {
		n += int(count)
	}
	return n
}

func TestPowerCutAtEveryCallKeepsWholeChanges(t *testing.T) {
	sweep(t, true, func(r *rig, before, after []string) {
		cut := r.fs
		for _, keep := range []memfs.Keep{memfs.KeepNone, memfs.KeepAll, memfs.KeepSome(uint64(cut.Calls()))} {
			r.fs = cut
			r.crash(keep)
			r.start()
			atOpen := counted(r)
			r.background.Wait()
			got := facts(r.all())
			require.Contains(t, [][]string{before, after}, got)
			require.Len(t, got, atOpen)
			r.compact()
			require.Equal(t, got, facts(r.all()))
		}
	})
}

func TestFailedCallChangesNothing(t *testing.T) {
	sweep(t, false, func(r *rig, before, _ []string) {
		require.Equal(t, before, facts(r.all()))
		require.Len(t, before, counted(r))
		r.compact()
		r.crash(memfs.KeepNone)
		r.open()
		require.Equal(t, before, facts(r.all()))
	})
}

func TestIndexDamageChangesNoMessage(t *testing.T) {
	const page = 4096
	for name, spoil := range map[string]func(now, old []byte) []byte{
		"deleted": func(_, _ []byte) []byte { return nil },
		"zeroed":  func(now, _ []byte) []byte { return make([]byte, len(now)) },
		"stale":   func(_, old []byte) []byte { return old },
		"cut":     func(now, _ []byte) []byte { return now[:len(now)/2] },
		"a page overwritten": func(now, _ []byte) []byte {
			copy(now[len(now)/2:], bytes.Repeat([]byte{0xa5}, page))
			return now
		},
		"a bit in each page flipped": func(now, _ []byte) []byte {
			for i := 40; i < len(now); i += page {
				now[i] ^= 1
			}
			return now
		},
	} {
		for _, files := range []string{"parked.index", "*.manifest", "*"} {
			t.Run(name+"/"+files, func(t *testing.T) {
				r := newRig(t)
				r.add(letters(0, 400)...)
				r.restart()
				require.Zero(t, r.resets.Load(), "a sound index is trusted")
				paths, err := filepath.Glob(filepath.Join(r.indexDir, files))
				require.NoError(t, err)
				require.NotEmpty(t, paths)
				old := map[string][]byte{}
				for _, path := range paths {
					old[path] = readFile(t, path)
				}

				r.apply(Change{
					Add:    letters(400, 50),
					Remove: []uint64{1, 300},
					Update: []Message{{Ref: 2, State: Retrying}},
				})
				want := facts(r.all())
				r.stop()
				for _, path := range paths {
					spoilt := spoil(readFile(t, path), old[path])
					require.NoError(t, os.Remove(path))
					if spoilt != nil {
						require.NoError(t, os.WriteFile(path, spoilt, 0o600))
					}
				}
				r.open()
				require.Equal(t, []bool{false, true}, []bool{r.holds("k0"), r.holds("k449")})
				require.Equal(t, want, facts(r.all()))
				require.Equal(t, []string{"m1"}, r.ready(Limit{}, nil))
			})
		}
	}
}

func readFile(t *testing.T, path string) []byte {
	b, err := os.ReadFile(path)
	require.NoError(t, err)
	return b
}

func TestIndexEmptiedUnderARunningStore(t *testing.T) {
	r := newRig(t)
	r.add(letters(0, 1000)...)
	want := r.all()
	require.NoError(t, os.Truncate(filepath.Join(r.indexDir, "parked.index"), 0))
	r.apply(Change{Remove: refs(want[:500])})
	require.Equal(t, 500, counted(r))
	require.Equal(t, facts(want[500:]), facts(r.all()))
}

func TestUnwritableIndexRefusesAdditionsUntilItIsWritable(t *testing.T) {
	r := newRig(t)
	require.NoError(t, os.WriteFile(r.indexDir, nil, 0o600))
	r.add(letters(0, 200)...)
	require.ErrorContains(t, r.Apply(Change{Add: letters(200, 1)}), "writing the index")
	r.apply(Change{Remove: []uint64{1}}) // removing a message works although the index cannot be written
	require.Len(t, r.all(), 199)

	require.NoError(t, os.Remove(r.indexDir))
	r.add(letters(200, 800)...)
	require.Len(t, r.all(), 999)
}

func TestRebuildGoesOnOnceTheIndexIsWritable(t *testing.T) {
	r := newRig(t)
	r.add(letters(0, 1000)...)
	r.stop()
	require.NoError(t, os.RemoveAll(r.indexDir))
	require.NoError(t, os.WriteFile(r.indexDir, nil, 0o600))
	r.open()
	_, err := r.Ripe(hook, Limit{})
	require.ErrorContains(t, err, "writing the index")
	require.Equal(t, 1000, counted(r))

	require.NoError(t, os.Remove(r.indexDir))
	require.Equal(t, ids(letters(0, 1000)), ids(r.all()))
}

// damage flips a bit in the block that holds a position.
func damage(r *rig, position uint64) {
	files, err := r.fs.ReadDir(journalDir)
	require.NoError(r.t, err)
	for e, err := range r.journal.Scan(journal.Place{Position: position}, position+1) {
		require.NoError(r.t, err)
		for _, f := range files {
			path := filepath.Join(journalDir, f.Name())
			data, _ := r.fs.ReadFile(path)
			if end := e.End().Offset; int64(len(data)) >= end &&
				bytes.HasSuffix(data[:end], slices.Concat(e.Meta, []byte{0}, e.Body)) {
				data[end-1] ^= 1
				require.NoError(r.t, r.fs.WriteFile(path, data))
				return
			}
		}
	}
	require.Fail(r.t, "no such block")
}

func TestJournalDamageCostsOneBlockAndWedgesNoKey(t *testing.T) {
	for name, find := range map[string]func(*rig){
		"by a read":       func(r *rig) { r.all() },
		"by compaction":   (*rig).compact,
		"after a restart": (*rig).restart,
		"after a crash":   func(r *rig) { r.crash(memfs.KeepAll); r.open() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.add(letters(0, 1000)...)
			r.add(message("follower", "k70", Behind, 0))
			r.apply(Change{Remove: refs(r.all()[192:1000])})
			want := slices.Delete(r.all(), blockRecords, 2*blockRecords)
			require.Empty(t, r.ready(Limit{}, nil))

			damage(r, 70)
			find(r)
			require.Equal(t, len(want), counted(r))
			require.Equal(t, []string{"follower"}, r.ready(Limit{}, nil))
			require.Equal(t, facts(want), facts(r.all()))
			require.Equal(t, 1, r.journal.Damaged())
		})
	}
}

func TestDamagedUpdatesAndRemovalsAreOnlyUndone(t *testing.T) {
	r := newRig(t)
	r.add(letters(0, 3)...)
	want := r.all()
	r.apply(Change{Update: []Message{{Ref: 1, State: Dead, Reason: "expired"}}, Remove: []uint64{2}})
	r.apply(Change{Remove: []uint64{3}})
	damage(r, 3)
	damage(r, 4)
	r.restart()
	require.Equal(t, 2, counted(r))
	require.Equal(t, facts(want[:2]), facts(r.all()))
}

func TestAScanFindsMessagesWhoseCountersWereDamaged(t *testing.T) {
	r := newRig(t)
	r.add(letters(0, 3)...)
	r.apply(Change{Notes: journal.Notes{"later": {1}}}) // Damage to the last write would look like a torn write.
	r.crash(memfs.KeepAll)
	files, err := r.fs.ReadDir(journalDir)
	require.NoError(t, err)
	path := filepath.Join(journalDir, files[0].Name())
	data, err := r.fs.ReadFile(path)
	require.NoError(t, err)
	data[bytes.LastIndex(data, []byte(notekey.ParkedCounters))] ^= 1
	require.NoError(t, r.fs.WriteFile(path, data))

	r.start()
	require.Equal(t, ids(letters(0, 3)), ids(r.all()))
}

func FuzzAnyEntryIsReadOrRefused(f *testing.F) {
	c := Change{Add: letters(0, 3), Update: letters(0, 2), Remove: []uint64{1}}
	for _, b := range c.blocks(reading{tick: 1}, 0) {
		f.Add(b.entry.Count, b.entry.Meta, b.entry.Body)
		f.Add(b.entry.Count+1, b.entry.Meta[:len(b.entry.Meta)-1], b.entry.Body)
	}
	f.Fuzz(func(t *testing.T, count int, meta, body []byte) {
		var d decoder
		if d.decode(&journal.Entry{Count: count, Meta: meta, Body: body}) {
			require.Len(t, d.records, count)
			for _, r := range d.records {
				require.Less(t, r.Message.State, states)
			}
		}
	})
}
