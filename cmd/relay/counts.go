package main

import (
	"context"

	"github.com/relay/relay/internal/api"
)

func (a *app) countMessages(ctx context.Context, r remote, filter api.Filter) error {
	counts, err := r.Counts(ctx, filter)
	if err != nil {
		return err
	}
	if r.json {
		return a.printJSON(counts)
	}
	p := newPage(a.stdout)
	p.row(counted(counts.Count, "message"))
	for _, g := range counts.Groups {
		p.row()
		p.row("COUNT", "--"+g.Field)
		for _, group := range g.Values {
			p.row(number(group.Count), group.Value)
		}
		if g.Other > 0 {
			p.row(number(g.Other), "(others)")
		}
	}
	return p.Flush()
}
