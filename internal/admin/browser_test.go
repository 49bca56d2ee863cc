package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// costlyFeatures lists the Chromium features that the tests turn off to save time. They are parts of the browser's own
// window, which Chromium would draw as web pages for each test.
const costlyFeatures = "Translate,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI," +
	"WebUIReloadButton,WebUIToolbar,PreloadTopChromeWebUI,SpareRendererForSitePerProcess"

// startBrowser starts a Chromium whose time zone is nine hours ahead of UTC, and that can reach only this machine.
func startBrowser(t *testing.T) context.Context {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("chromium is not installed, so the dashboard is not tested")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-features", costlyFeatures),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Env("TZ=Asia/Tokyo"))
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopAllocator)
	browser, stop := chromedp.NewContext(allocator)
	t.Cleanup(stop)
	require.NoError(t, chromedp.Do(browser))
	return browser
}

// A tab is the dashboard, open in the browser.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// open opens a view of the dashboard, such as "#/dead", in a new tab. It fails the test if the page throws an exception
// or breaks its content security policy.
func open(browser context.Context, t *testing.T, handler http.Handler, view string) tab {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithNewWindow(true))
	console := chromedp.Console(ctx)
	read := make(chan struct{})
	go func() {
		defer close(read)
		for message, err := range console {
			if err == nil && (message.IsException() || message.Source == "security") {
				t.Errorf("the page logged: %s", message)
			}
		}
	}()
	t.Cleanup(func() { closeTab(); <-read })
	p := tab{t, ctx}
	p.do(chromedp.Navigate(server.URL + "/" + view))
	p.eval(holdTimeLimits)
	return p
}

// holdTimeLimits is JavaScript that turns off the dashboard's time limits, so that a busy machine cannot fail a test. A
// request times out only when the test calls the JavaScript function timeOut. Pop-up notices stay on the screen.
const holdTimeLimits = `(() => {
	const limits = [];
	AbortSignal.timeout = milliseconds => {
		const limit = new AbortController();
		if (milliseconds <= 60_000) limits.push(limit);
		return limit.signal;
	};
	window.timeOut = () => {
		for (const limit of limits.splice(0)) limit.abort(new DOMException("signal timed out", "TimeoutError"));
	};
	const set = setTimeout;
	window.setTimeout = (run, milliseconds) => set(run, milliseconds >= 5000 ? 3_600_000 : milliseconds);
})()`

const patience = time.Minute

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	require.NoError(p.t, chromedp.Do(ctx, steps...))
}

// gesture is the time within which the page treats two presses as a double click.
const gesture = 600 * time.Millisecond

// click clicks an element once it is in view. Call the returned function to add a second click, which makes a double
// click.
func (p tab) click(selector string) (again func()) {
	p.t.Helper()
	p.see(selector, "")
	var x, y float64
	centre := p.eval(fmt.Sprintf("(e => { e.scrollIntoView({block: 'nearest'}); const r = e.getBoundingClientRect(); "+
		"return `${r.x + r.width/2} ${r.y + r.height/2}` })($(%q))", selector))
	_, err := fmt.Sscan(centre, &x, &y)
	require.NoError(p.t, err)
	p.do(chromedp.MouseClickXY(x, y))
	return func() { p.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2))) }
}

// press gives an element the focus, and types the given keys.
func (p tab) press(selector, keys string) {
	p.t.Helper()
	p.see(selector, "")
	p.eval(fmt.Sprintf("$(%q).focus()", selector))
	p.keys(keys)
}

func (p tab) keys(keys string) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys))
}

// change calls a function that changes the fake node, and then makes the page poll the node at once.
func (p tab) change(f *fake, do func()) {
	f.with(do)
	p.eval("document.dispatchEvent(new Event('visibilitychange'))")
}

// fitsPhone makes the window as narrow as a phone, and checks that the page does not scroll sideways.
func (p tab) fitsPhone() {
	p.t.Helper()
	p.do(chromedp.EmulateViewport(360, 740))
	assert.Equal(p.t, "true", p.eval("document.documentElement.scrollWidth <= 360"), "the page fits a phone")
}

// eval evaluates a JavaScript expression in the page, and returns the value as text. In the expression, $(selector)
// finds an element.
func (p tab) eval(expression string) string {
	p.t.Helper()
	text, err := chromedp.Run(p.ctx,
		chromedp.Evaluate[string]("($ => String("+expression+"))(s => document.querySelector(s))"))
	require.NoError(p.t, err)
	return text
}

// await waits until the value of a JavaScript expression contains the wanted text.
func (p tab) await(expression, want string) {
	p.t.Helper()
	require.EventuallyWithT(p.t, func(c *assert.CollectT) {
		assert.Contains(c, p.eval(expression), want)
	}, patience, 50*time.Millisecond, expression)
}

// see waits until an element is visible and contains the given text.
func (p tab) see(selector, text string) {
	p.t.Helper()
	visible := fmt.Sprintf("$(%q)?.checkVisibility({visibilityProperty: true}) ? $(%[1]q).innerText : undefined",
		selector)
	require.EventuallyWithT(p.t, func(c *assert.CollectT) {
		got := p.eval(visible)
		assert.NotEqual(c, "undefined", got)
		assert.Contains(c, got, text)
	}, patience, 50*time.Millisecond, selector)
}

// visible counts the visible elements that match a CSS selector.
func (p tab) visible(selector string) string {
	p.t.Helper()
	return p.eval(fmt.Sprintf("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).length", selector))
}
