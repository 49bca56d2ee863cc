package intake

import "github.com/relay/relay/internal/store/routing"

// Routes say where messages go, and how large each destination's backlog may grow.
type Routes struct {
	Table  routing.Table
	Limits []*Limit
}

// Table returns the current routing table.
func (in *Intake) Table() routing.Table { return in.routes.Load().Table }

// WithTable calls the given function with the current routing table. The table does not change until the function
// returns.
func (in *Intake) WithTable(store func(routing.Table) error) error {
	in.rerouting.RLock()
	defer in.rerouting.RUnlock()
	return store(in.Table())
}

// Reroute replaces the node's routes. It first calls the function check, while no message is being stored. If that
// function returns an error, the routes stay as they are.
func (in *Intake) Reroute(routes Routes, check func() error) error {
	in.rerouting.Lock()
	defer in.rerouting.Unlock()
	err := check()
	if err == nil {
		in.routes.Store(&routes)
	}
	return err
}

// Exclusively calls the given function while no message is being stored. If the function succeeds, batches that were
// begun earlier are routed again when they commit.
func (in *Intake) Exclusively(change func() error) error {
	in.rerouting.Lock()
	defer in.rerouting.Unlock()
	err := change()
	if err == nil {
		in.routes.Store(new(*in.routes.Load()))
	}
	return err
}

// Routes reports whether any destination takes a topic.
func (in *Intake) Routes(topic string) bool { return in.Table().Takes(topic) }
