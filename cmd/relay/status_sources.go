package main

import "github.com/relay/relay/internal/api"

func (p page) sources(sources []api.Source) {
	if len(sources) == 0 {
		return
	}
	p.row()
	p.row("SOURCE", "STATE", "ACCEPTED", "UNSETTLED", "TABLE")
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
