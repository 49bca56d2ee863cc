package node

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/enrol"
	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/internal/connect/share"
)

// saveUsageEvery is how often the node considers saving when its tokens were last used.
const saveUsageEvery = time.Minute

// openInvites opens the invites that the node has made, and the tokens that it has made as a site. name is the node's
// name. The Redis client of dedupe must be open.
func (n *Node) openInvites(cfg *config.Config, name string) {
	n.keyring = enrol.NewKeyring(n.env.FS, filepath.Join(cfg.DataDir, "tokens"), name)
	invites := secure.NewInvites(n.env.FS, invitesFile(cfg), n.log)
	n.producer.invites = invites
	if err := invites.Usage.Load(n.env.FS, usageFile(cfg)); err != nil {
		n.log.Warn("cannot read when tokens were last used", "error", err)
	}
	if cfg.Auth.ShareInvites {
		invites.Share()
		n.member = share.NewMember(n.redis, cmp.Or(cfg.Dedupe.Group, name), name, invites, n.log)
	}
}

func usageFile(cfg *config.Config) string { return filepath.Join(cfg.DataDir, "last-used") }

// maintainInvites shares the invites, and saves when their tokens were used, until ctx ends.
func (n *Node) maintainInvites(ctx context.Context, cfg *config.Config) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if n.member != nil {
		wg.Go(func() { n.member.Run(ctx) })
	}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(saveUsageEvery):
		}
		// The error is ignored. The times only inform an operator, and the next round tries again.
		_ = n.producer.invites.Usage.Save(n.env.FS, usageFile(cfg), ctx.Err() != nil)
	}
}

// FetchInvites merges the invites with the group's, if they are shared and Redis answers soon.
func (n *Node) FetchInvites(ctx context.Context) {
	if n.member != nil {
		n.member.MergeNow(ctx)
	}
}

// ChangeInvites changes the invites. When it returns, the change is synced, each new site has its queues, and the
// group's Redis has the change if it answers soon.
func (n *Node) ChangeInvites(ctx context.Context, change func(*invite.Book) error) error {
	// Update the engine's list of sites first, so that a new site does not get earlier broadcasts. The error is
	// ignored: if the invites cannot be read, Change reports that.
	_ = n.RefreshSites(ctx)
	if err := n.producer.invites.Change(ctx, change); err != nil {
		return err
	}
	err := n.RefreshSites(ctx)
	n.FetchInvites(ctx)
	return err
}

// NameInUse reports whether a name is the node's own, or that of a site with a queue, or of a relay that has sent here.
func (n *Node) NameInUse(name string) bool {
	return name == n.Name() || n.HasSite(name) || n.intake.Knows(name)
}

// noteInvites adds the refusals, and the troubles of the invites, to a status.
func (n *Node) noteInvites(s *api.Status) {
	refusals, warnings := n.producer.invites.Refusals.Status()
	s.Refusals = refusals
	s.Warnings = append(s.Warnings, warnings...)

	book, unusable := n.producer.invites.Book()
	if unusable != nil {
		s.Warnings = append(s.Warnings, fmt.Sprintf("No invite is honoured: %v.", unusable))
	} else {
		s.Warnings = append(s.Warnings, book.Warnings()...)
	}
	if n.member == nil {
		return
	}
	if err := n.member.Err(); err != nil {
		const text = "Invites are not being shared: %v. " +
			"Until that is mended, an invite or a revoke counts only on the member that made it."
		s.Warnings = append(s.Warnings, fmt.Sprintf(text, err))
	}
}
