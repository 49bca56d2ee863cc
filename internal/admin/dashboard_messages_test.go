package admin

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/api"
)

func discardsOnlyWhatItAskedAbout(browser context.Context, t *testing.T, f *fake) {
	f.messages = []api.Message{
		deadLetter("x", "", "first"),
		deadLetter("x", "", "second"),
		deadLetter("x", "", "third"),
		deadLetter("y", "", ""),
	}
	f.messages[3].Reply = "no such customer"
	second := f.messages[1].Ref
	group := f.messages[3].Ref
	p := open(browser, t, NewHandler(f, nil), "#/dead")

	p.see("#dead tr:nth-child(2) .ref", second)
	p.press("#dead tr:nth-child(2) .discard", kb.Enter)
	p.see("#question", "Discard 1 dead letter?")
	p.see("#confirm .fields", "store-12")
	p.press("#confirm [value=yes]", kb.Enter)
	p.see("#dead h2", "3 dead letters")
	assert.Equal(t, []any{"DiscardDead", api.Selection{Filter: api.Filter{Ref: second}, AsOf: second}}, f.take()[1])

	for action, refusal := range map[string]string{"Discard": kb.Escape, "Replay": kb.Enter} {
		p.press("#dead ."+strings.ToLower(action)+"-all", kb.Enter)
		p.see("#question", action+" 3 dead letters?")
		p.see("#confirm .fields", "every dead letter on this node")
		p.keys(refusal)
		p.see("#toast", "Nothing was changed.")
		assert.Equal(t, [][]any{{action + "Dead", api.Selection{All: true, DryRun: true}}}, f.take())
	}

	p.press("#dead .groups [data-key=reply] a", kb.Enter)
	p.see("#dead h2", "1 dead letter")
	time.Sleep(gesture)
	p.press("#dead .replay-all", kb.Enter)
	p.see("#confirm .fields", "no such customer")
	p.press("#confirm [value=yes]", kb.Enter)
	p.see("#toast", "Replayed 1 dead letter.")
	selection := api.Selection{Filter: api.Filter{Reply: "no such customer"}, All: true, AsOf: group}
	assert.Equal(t, []any{"ReplayDead", selection}, f.take()[1])

	p.press("#to-dead", kb.Enter)
	p.see("#dead h2", "2 dead letters")
	p.press("#dead .discard-all", kb.Enter)
	p.see("#question", "Discard 2 dead letters?")
	f.with(func() { f.messages = append(f.messages, deadLetters(40)...) })
	p.press("#confirm [value=yes]", kb.Enter)
	p.see("#toast", "Discarded 2 dead letters.")
	p.see("#dead h2", "40 dead letters")
}

// actsOnceOnADoubleClick checks that a double click causes only one action. In each case, the first click changes what
// is under the pointer before the second click comes.
func actsOnceOnADoubleClick(browser context.Context, t *testing.T, f *fake) {
	f.status.Destinations[1].State = "paused"
	first := api.Selection{Filter: api.Filter{Ref: f.messages[0].Ref}}
	p := open(browser, t, NewHandler(f, nil), "")
	again := p.click(hqCard + ".pause")
	p.see(hqCard+".pause", "Pause")
	again()

	p.click("#to-dead")
	p.see("#dead h2", "2 dead letters")
	again = p.click("#dead .replay")
	p.see("#dead .state", "delivered")
	again()

	p.click("#dead tr:nth-child(2) .id")
	p.see(".payload", `{"n":1}`)
	// Move the dialog so that its Close button covers a Replay button, as it may on a phone.
	p.eval("$('#details').style.margin = '0', $('#details').style.inset = " +
		"(r => `${r.y - 15}px auto auto ${r.right - $('#details').offsetWidth + 20}px`)" +
		"($('#dead tr:nth-child(2) .replay').getBoundingClientRect())")
	again = p.click("#details button")
	p.await("$('#details').open", "false")
	again()

	// Make one last action. If a double click had caused a second action, the node would have got it before this last
	// action.
	p.press("#retry", " ")
	p.see("#toast", "Automatic retry is off")
	assert.Equal(t, [][]any{{"SetPaused", "hq", false}, {"ReplayDead", first}, {"SetRetry", false}}, f.take())
}

func findsMessages(browser context.Context, t *testing.T, f *fake) {
	const focusedRow = "document.activeElement.closest('tr')?.rowIndex"
	f.messages = deadLetters(30)
	f.messages[29].Time = noon().Add(-time.Minute)
	p := open(browser, t, NewHandler(f, nil), "#/dead")
	p.see("#dead .time", "2026-03-06 21:00:00")
	p.see("#dead .note", "Asia/Tokyo")

	p.press("#to-dead", kb.Tab+kb.Enter)
	p.press("#search [name=since]", "2026-03-06 21:00"+kb.Enter)
	p.see("#search h2", "29 messages")
	p.press("#search .more", kb.Enter)
	p.see("#search .note", "29 shown")
	assert.Equal(t, "26", p.eval(focusedRow))

	p.press("#search tr:nth-child(16) .replay", kb.Enter)
	p.see("#search tr:nth-child(16) .state", "delivered")
	assert.Equal(t, "16,29", p.eval("["+focusedRow+", $('#search tbody').rows.length]"))

	p.click("#search .id")
	p.see("#details-id", "order-0")
	link := p.eval("location.hash")
	p.eval("history.back()")
	p.await("$('#details').open", "false")
	assert.Equal(t, "1", p.eval(focusedRow))

	p.press("#search [name=id]", "nothing"+kb.Enter)
	p.see("#search .note", "No message here has id “nothing”")

	other := open(browser, t, NewHandler(f, nil), link)
	other.see("#details-id", "order-0")
	other.keys(kb.Escape)
	other.see("#search h2", "29 messages")
	other.see("#search .note", "25 shown")
	f.with(func() { f.messages = f.messages[:27] })
	other.press("#search .more", kb.Enter)
	other.see("#search .note", "Another 2 changed state, or passed storage.retain")
	other.see("#search h2", "27 messages")
}

func showsWhatWasSent(browser context.Context, t *testing.T, f *fake) {
	const markup, object = `<img class=planted src=x><b class=planted>bold</b>`, `{"b":1,"2":9007199254740993,"b":[]}`
	text := deadLetter(markup, "text/html", markup+"\x00\u202e")
	text.LastError = markup
	text.Reply = markup
	text.Attempts = 265
	for i := range 100 {
		text.History = append(text.History, api.Attempt{Time: noon(), Status: 422, Reply: fmt.Sprint(markup, i)})
	}
	f.messages = []api.Message{
		text,
		deadLetter(strings.Repeat("w", 255), "application/json", object),
		deadLetter("large", "", strings.Repeat("x ", 1<<19)),
	}
	hq := &f.status.Destinations[1]
	hq.Cause = markup
	hq.NextStep = "`" + markup + "` \"`relay retry now`\""
	f.status.Warnings = []string{markup + " `relay retry now`"}

	p := open(browser, t, NewHandler(f, nil), "")
	for _, selector := range []string{hqCard + ".cause", hqCard + ".next-step", "#warnings"} {
		p.see(selector, markup)
	}
	assert.Equal(t, "0", p.visible("button.inline"), "a quoted reply makes no button")

	show := func(m api.Message) { p.eval(fmt.Sprintf("location.hash = '#/dead?open=%s'", m.Ref)) }
	show(text)
	for _, selector := range []string{"#details-id", ".message .fields", "#dead .id", "#dead .why", "#dead .groups"} {
		p.see(selector, markup)
	}
	p.see(".payload", markup+`\0\u{202E}`)
	p.see(".history h4", "The latest 100 of 265 attempts")
	p.see(".history .reply", markup+"99")
	assert.Equal(t, "null", p.eval("$('.planted')"))

	show(f.messages[1])
	p.see(".payload", object)
	p.press(".indent", kb.Enter)
	p.see(".payload", "{\n  \"b\": 1,\n  \"2\": 9007199254740993,\n  \"b\": []\n}")
	p.fitsPhone()

	show(f.messages[2])
	p.see(".payload-title", "1 MiB. Only the first 64 KiB are shown")
	p.see(".download", "Download")
}
