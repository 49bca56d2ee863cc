package secure

import (
	"encoding/json"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/relay/relay/internal/base/vfs"
)

// usageDrift is how much later than its saved time a token must be used before the times are worth saving again.
const usageDrift = time.Hour

// Usage records when this node last admitted each token. It is safe for concurrent use.
type Usage struct {
	mu    sync.Mutex
	times map[string]time.Time // by the token's id
	saved map[string]time.Time // the times that the file has
}

// Note records that the token with an id is used now.
func (u *Usage) Note(id string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.times == nil {
		u.times = map[string]time.Time{}
	}
	u.times[id] = time.Now()
}

// Last returns when the token with an id was last used, or nil.
func (u *Usage) Last(id string) *time.Time {
	u.mu.Lock()
	defer u.mu.Unlock()
	if at, ok := u.times[id]; ok {
		return new(at.UTC().Truncate(time.Millisecond))
	}
	return nil
}

// Load reads the times that Save wrote. Call it before any other method.
func (u *Usage) Load(fsys vfs.FS, path string) error {
	data, err := vfs.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(json.Unmarshal(data, &u.times), json.Unmarshal(data, &u.saved))
}

// Save writes the times to a file if a token has had its first use, or if a saved time is an hour behind. With exact
// set, it writes them if any time has changed. Only one goroutine may call Save.
func (u *Usage) Save(fsys vfs.FS, path string, exact bool) error {
	times := map[string]time.Time{}
	due := false
	u.mu.Lock()
	for id, at := range u.times {
		times[id] = at.UTC().Truncate(time.Millisecond)
		behind := times[id].Sub(u.saved[id])
		due = due || behind >= usageDrift || (exact && behind != 0)
	}
	u.mu.Unlock()
	if !due {
		return nil
	}

	data, _ := json.Marshal(times) // the times are of this era, so JSON can hold them
	err := vfs.WriteFile(fsys, path, data)
	if err == nil {
		u.saved = times
	}
	return err
}
