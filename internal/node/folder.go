package node

import (
	"context"
	"encoding/json"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source/folder"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/deliver/reply"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/dir"
)

func (n *Node) planFolder(c config.SourceEntry, cfg *config.Config) (sourceRunner, error) {
	options := folder.Options{
		Storer:     n.storer(c),
		FS:         n.env.FS,
		Path:       c.Dir,
		Topic:      c.Topic,
		QuietFor:   c.QuietFor,
		PartBytes:  int64(c.PartBytes),
		RetryEvery: cfg.Health.Interval,
		Dir:        n.dir,
		Reached:    n.Reached,
		Logger:     n.log,
	}
	if c.Done != config.DoneDelete {
		options.Done = c.Done
	}
	return folder.New(options), nil
}

func (d *destination) openFolder() (sink.Sink, error) {
	options := dir.Options{
		FS:          d.node.env.FS,
		Path:        d.config.Folder,
		Replace:     d.config.Replace,
		MinFree:     func() int64 { return d.node.dir.Limits().MinFree },
		DiscardDead: d.discardLetters,
	}
	if d.config.ReplyTopic != "" {
		d.spec.Replies = reply.Settings{Topic: d.config.ReplyTopic}
		options.Announce = d.announce
	}
	return dir.New(options), nil
}

// announce stores the message that says that a file has arrived.
func (d *destination) announce(last *envelope.Record, file dir.Finished) error {
	data, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return reply.Announce(d.node.intake, d.config.Name, last, envelope.Envelope{
		Topic:       d.config.ReplyTopic,
		Origin:      d.node.Name(),
		ContentType: "application/json",
		Data:        data,
	})
}

// discardLetters discards the dead letters of one try to send a file.
func (d *destination) discardLetters(ctx context.Context, of dir.Letters) error {
	filter := api.Filter{Destination: d.config.Name, Origin: of.Origin, Topic: of.Topic, State: api.Dead}
	query := api.Query{Filter: filter, Limit: 1000, Brief: true}
	for {
		page, err := d.node.Search(ctx, query)
		if err != nil {
			return err
		}
		for _, m := range page.Messages {
			if m.ID != of.LastID && !envelope.InTransfer(m.ID, of.Transfer) {
				continue
			}
			if _, err := d.node.DiscardDead(ctx, api.Selection{Filter: api.Filter{Ref: m.Ref}}); err != nil {
				return err
			}
		}
		if page.Next == "" {
			return nil
		}
		query.After = page.Next
	}
}

// A transferrer is a source or a sink that moves files.
type transferrer interface{ Transfers() []api.Transfer }

// transfers describes the files that are on their way, at every source and sink.
func (n *Node) transfers() []api.Transfer {
	all := n.sources.transfers()
	n.destinationsMu.Lock()
	defer n.destinationsMu.Unlock()
	for _, d := range n.destinations {
		if folder, ok := d.spec.Sink.(transferrer); ok {
			for _, t := range folder.Transfers() {
				t.Destination = d.config.Name
				all = append(all, t)
			}
		}
	}
	return all
}
