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

func startBrowser(t *testing.T) context.Context {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("chromium is not installed, so the dashboard is not tested")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WindowSize(1280, 900))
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

// open fails the test if the page throws an exception or breaks its content security policy.
func open(browser context.Context, t *testing.T, handler http.Handler) tab {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithNewWindow(true))
	console, read := chromedp.Console(ctx), make(chan struct{})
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
	p.do(chromedp.Navigate(server.URL))
	return p
}

const patience = 30 * time.Second

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	require.NoError(p.t, chromedp.Do(ctx, steps...))
}

func (p tab) click(selector string) {
	p.t.Helper()
	p.do(chromedp.Click(chromedp.CSS(selector)))
}

func (p tab) press(selector, keys string) {
	p.t.Helper()
	p.do(chromedp.SendKeys(chromedp.CSS(selector), keys))
}

// eval returns the value of a JavaScript expression, in which $ finds an element, as text.
func (p tab) eval(expression string) string {
	p.t.Helper()
	text, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("($ => String("+expression+"))(s => document.querySelector(s))"))
	require.NoError(p.t, err)
	return text
}

// await waits for the value of an expression to contain want.
func (p tab) await(expression, want string) {
	p.t.Helper()
	require.EventuallyWithT(p.t, func(c *assert.CollectT) {
		assert.Contains(c, p.eval(expression), want)
	}, patience, 20*time.Millisecond, expression)
}

// see waits for an element to show text.
func (p tab) see(selector, text string) {
	p.t.Helper()
	p.await(fmt.Sprintf("$(%q)?.checkVisibility() ? $(%[1]q).innerText : ''", selector), text)
}
