package outbox

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/accept/source"
)

func TestARowThatHasChangedIsNotDeleted(t *testing.T) {
	r := newRig(t, standardTable+"ALTER TABLE outbox ADD url text, ADD unread text")
	r.fill(8)
	o := r.locked(withColumns(Columns{"path": "url"}))
	before := r.refs(o)
	r.exec(`UPDATE outbox SET id = 'x' WHERE seq = 1; UPDATE outbox SET topic = 'u' WHERE seq = 2;
		UPDATE outbox SET key = 'k' WHERE seq = 3; UPDATE outbox SET content_type = 'a/b' WHERE seq = 4;
		UPDATE outbox SET data = 'y' WHERE seq = 5; UPDATE outbox SET url = '/' WHERE seq = 6;
		UPDATE outbox SET unread = 'x' WHERE seq = 7`)
	assert.Empty(t, r.delete(o, before))
	assert.Equal(t, []int64{1, 2, 3, 4, 5, 6}, r.left())

	assert.Empty(t, r.delete(o, slices.Concat(before, r.refs(o), before)), "two versions of a row, in one call")
	assert.Empty(t, r.left())
}

func TestAnEqualRowIsTheSameOnlyIfItHasAnID(t *testing.T) {
	r := newRig(t, standardTable)
	const insert = "INSERT INTO outbox (id, topic, data) VALUES ('a', 't', 'x'), (NULL, 't', 'x')"
	r.exec(insert)
	o := r.locked()
	before := r.refs(o)
	r.exec("TRUNCATE outbox RESTART IDENTITY; " + insert)
	assert.Empty(t, r.delete(o, before))
	assert.Equal(t, []int64{2}, r.left())
}

func TestOnlyTheRowsThatAreLockedNowAreBusy(t *testing.T) {
	eachWay(t, func(r *rig) {
		r.fill(300)
		o := r.locked()
		refs := r.refs(o)
		r.exec("SELECT FROM outbox WHERE seq < 100 FOR UPDATE")
		commits := []func(){
			r.begin("SELECT FROM outbox WHERE seq IN (7, 250) FOR UPDATE"),
			r.begin("UPDATE outbox SET key = key WHERE seq = 120"),
			r.begin("SELECT FROM outbox WHERE seq = 121 FOR KEY SHARE"),
		}
		assert.ElementsMatch(r, []int64{7, 120, 121, 250}, r.delete(o, refs))
		assert.Equal(r, []int64{7, 120, 121, 250}, r.left())
		for _, commit := range commits {
			commit()
		}
		r.drain(o)
	})
}

func TestEveryRowOfALockedTableIsBusy(t *testing.T) {
	r := newRig(t, standardTable)
	r.fill(3)
	o := r.locked()
	refs := r.refs(o)
	for _, mode := range []string{"SHARE", "ACCESS EXCLUSIVE"} {
		commit := r.begin("LOCK outbox IN " + mode + " MODE")
		assert.Equal(t, []int64{1, 2, 3}, r.delete(o, refs), mode)
		commit()
	}
}

func TestARowThatIsSilentlyKeptIsReported(t *testing.T) {
	t.Parallel()
	for name, keep := range map[string]string{
		"rule": "CREATE RULE keep AS ON DELETE TO outbox WHERE old.seq = 2 DO INSTEAD NOTHING",
		"trigger": `CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
			CREATE TRIGGER keep BEFORE DELETE ON outbox FOR EACH ROW WHEN (old.seq = 2) EXECUTE FUNCTION keep()`,
		"policy": `ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; CREATE POLICY sees ON outbox FOR SELECT USING (true);
			CREATE POLICY keep ON outbox FOR DELETE USING (seq <> 2)`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, standardTable+keep)
			r.fill(3)
			o := r.locked()
			r.await(func(c *assert.CollectT) {
				_, err := o.Delete(t.Context(), r.refs(o))
				require.ErrorContains(c, err, "the row with seq 2")
				assert.ErrorContains(c, err, name)
			})
			assert.Equal(t, []int64{2}, r.left())
		})
	}
}

func TestDeleteNeedsNoLock(t *testing.T) {
	r := newRig(t, standardTable)
	r.fill(2)
	refs := r.refs(r.locked())
	assert.Empty(t, r.delete(r.open(), []source.Ref{refs[1]}))
	assert.Equal(t, []int64{1}, r.left())
}
