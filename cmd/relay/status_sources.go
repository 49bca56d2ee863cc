package main

import (
	"cmp"
	"fmt"
	"path"

	"github.com/relay/relay/internal/api"
)

func (p page) sources(sources []api.Source) {
	if len(sources) == 0 {
		return
	}
	p.row()
	p.row("SOURCE", "STATE", "ACCEPTED", "UNSETTLED", "FROM")
	for _, s := range sources {
		p.row(s.Name, s.State, number(s.Accepted), number(s.Unsettled), s.Target)
	}
	for _, s := range sources {
		if s.Cause != "" {
			p.row()
			p.row(s.Name + ": " + s.State)
			p.field("cause", s.Cause)
			p.field("next step", s.NextStep)
		}
	}
}

// shownTransfers is the most files that the text of status lists. The JSON has more.
const shownTransfers = 10

func (p page) transfers(transfers []api.Transfer) {
	if len(transfers) == 0 {
		return
	}
	p.row()
	p.row("FILE", "AT", "STATE", "PROGRESS")
	shown := transfers[:min(len(transfers), shownTransfers)]
	for _, t := range shown {
		p.row(path.Join(t.Origin, t.File), cmp.Or(t.Source, t.Destination), t.State, progressOf(t))
	}
	if len(transfers) > len(shown) {
		p.row("and more: see relay status --json")
	}
	for _, t := range shown {
		if t.Cause != "" {
			p.row(path.Join(t.Origin, t.File) + ": " + t.Cause)
		}
	}
}

func progressOf(t api.Transfer) string {
	if t.Bytes == 0 {
		return size(t.DoneBytes)
	}
	return fmt.Sprintf("%s of %s (%d%%)", size(t.DoneBytes), size(t.Bytes), 100*t.DoneBytes/t.Bytes)
}
