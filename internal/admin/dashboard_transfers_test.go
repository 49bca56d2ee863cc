package admin

import (
	"context"
	"testing"

	"github.com/relay/relay/internal/api"
)

func showsTransfers(browser context.Context, t *testing.T, f *fake) {
	f.status.Sources = []api.Source{{Name: "camera", Kind: "dir", Target: "/spool", State: "ready", Unsettled: 2}}
	f.status.Transfers = []api.Transfer{
		{Source: "camera", File: "<b>link</b>", State: api.TransferStuck, Cause: "it is a link"},
		{
			Destination: "photos",
			Origin:      "ship",
			File:        "a.jpg",
			State:       api.TransferReceiving,
			Bytes:       4096,
			DoneBytes:   1024,
		},
	}

	p := open(browser, t, NewHandler(f, nil), "")
	p.see("#sources", "Files left")
	p.see("#transfers", "<b>link</b>")
	p.see("#transfers", "It is a link")
	p.see("#transfers", "ship/a.jpg")
	p.await("String(document.querySelectorAll('#transfers progress')[1].value)", "0.25")
	p.fitsPhone()
}
