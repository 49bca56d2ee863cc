package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/relay/relay/envelope"
)

// sendOptions are the flags and arguments of "relay send".
type sendOptions struct {
	template             envelope.Envelope // the fields that the flags set in every message
	url, file, as        string
	lines, batch, newIDs bool
	meta                 []string
	json, wait           bool
	timeout              time.Duration
	credentials          credentials
}

func (a *app) sendCommand() *cobra.Command {
	o := sendOptions{timeout: time.Minute}
	cmd := &cobra.Command{
		Use:   "send TOPIC [DATA]",
		Short: "Send a message, or a file of them",
		Long: `Send DATA, a file or stdin as one message, and print its id once it is synced.

With --wait, go on until every destination has it, and fail if it cannot arrive.

With --as, a file of any size goes in parts, which a dir: sink joins again.

With --lines, each line is one payload. With --batch, or --lines and no TOPIC,
each line is a message as /v1/batch takes it and 'relay dead export' writes it.
A batch may also be one JSON array of such messages.
Both stream input of any size, in order, and stop at the first bad line.`,
		Example: `  relay send orders '{"total": 12}' --id order-1042
  relay send orders '{"total": 12}' --meta till=3 --wait
  relay send photos --file receipt.jpg
  relay send catalogue --file out.zip --as catalogue/2027.zip
  tail -f app.log | relay send logs --lines --timeout 0
  relay send --batch --file export.ndjson`,
		Args: cobra.MatchAll(takes(0, 2), func(_ *cobra.Command, args []string) error { return o.check(args) }),
		RunE: func(cmd *cobra.Command, args []string) error { return a.send(cmd.Context(), o, args) },
	}

	f := cmd.Flags()
	t := &o.template
	f.SortFlags = false
	f.VarP((*nonEmpty)(&o.file), "file", "f", "read this `FILE`, not stdin")
	f.Var((*nonEmpty)(&o.as), "as", "send the input in parts, as the file `NAME`")
	f.BoolVar(&o.lines, "lines", false, "send each line as one payload")
	const batchUsage = "send each line, or each element of a JSON array, as the message that it describes"
	f.BoolVar(&o.batch, "batch", false, batchUsage)
	f.BoolVar(&o.newIDs, "new-ids", false, "with --batch, replace the ids, so that dedupe takes none for a repeat")
	f.Var((*nonEmpty)(&t.ID), "id", "the message's `ID`; with --lines, line N gets ID-N (default: a new UUIDv7)")
	f.Var((*nonEmpty)(&t.To), "to", "only for the `SITE` of this name (default: all that match)")
	f.StringVar(&t.Key, "key", "", "the ordering `KEY`")
	f.StringVar(&t.ContentType, "content-type", "", "the payload's `TYPE` (default: JSON, text or bytes, as it looks)")
	f.Var((*duration)(&t.Delay), "delay", "deliver only after this `DURATION`")
	f.Var((*duration)(&t.ExpiresIn), "expires-in", "make a dead letter if undelivered after this `DURATION`")
	f.StringArrayVar(&o.meta, "meta", nil, "add the metadata `NAME=VALUE`; may be repeated")
	f.BoolVar(&o.wait, "wait", false, "wait until the message is delivered, for at most --timeout")
	const timeoutUsage = "give up when the relay takes nothing for this `DURATION`; 0 is never (default 1m)"
	f.Var((*duration)(&o.timeout), "timeout", timeoutUsage)
	jsonFlag(cmd, &o.json)
	f.Var((*nonEmpty)(&o.url), "url", "the relay's `URL` (default http://"+a.primary.Listen+")")
	o.credentials.flags(cmd, "RELAY_AUTH_TOKEN")
	return cmd
}

// check returns an error if the flags and arguments of "relay send" conflict, or if the topic is missing. It also
// stores the topic from args in o, and sets o.batch if --lines has no topic.
func (o *sendOptions) check(args []string) error {
	o.batch = o.batch || (o.lines && len(args) == 0)
	if o.as != "" {
		if err := o.checkAs(); err != nil {
			return err
		}
	}
	t := &o.template
	for _, pair := range o.meta {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return usagef("--meta wants NAME=VALUE")
		}
		t.Headers = append(t.Headers, envelope.Header{Name: "relay-meta-" + strings.ToLower(name), Value: value})
	}
	if err := envelope.SortHeaders(t.Headers); err != nil {
		return usagef("--meta: %v", err)
	}
	switch {
	case o.wait && (o.lines || o.batch):
		return usagef("--wait is for one message or one file; after --lines or --batch, run 'relay drain --delivered'")
	case o.batch && len(args) > 0:
		return usagef("--batch takes no TOPIC or DATA: each line has its own. Name a file with --file")
	case o.batch && (t.ID+t.To+t.Key+t.ContentType != "" || t.Delay+t.ExpiresIn != 0 || o.meta != nil):
		return usagef("batch lines have their own ids, sites, keys, types, times and metadata: " +
			"give a TOPIC and --lines, or drop those flags")
	case o.batch:
		return nil
	case len(args) == 0:
		return usagef("the TOPIC is missing: relay send TOPIC [DATA]")
	case len(args) == 2 && o.file != "":
		return usagef("give DATA or --file, not both")
	case len(args) == 2 && o.lines:
		return usagef("--lines reads stdin or --file, and takes no DATA")
	case o.newIDs:
		return usagef("--new-ids goes with --batch")
	}
	t.Topic = args[0]
	sample := *t
	return complete(&sample)
}

func (a *app) send(ctx context.Context, o sendOptions, args []string) error {
	e, err := a.endpoint(cmp.Or(o.url, a.primary.Listen), o.credentials)
	if err != nil {
		return err
	}
	defer e.http.CloseIdleConnections()
	input, length, err := a.openInput(o.file, args)
	if err != nil {
		return err
	}
	defer input.Close()

	p := &producer{endpoint: e, patience: o.timeout, notef: a.notef}
	if o.lines || o.batch {
		return a.sendLines(ctx, p, o, input, length)
	}
	if o.as != "" {
		return a.sendFile(ctx, p, o, input, length)
	}
	return a.sendOne(ctx, p, o, input)
}

// openInput opens the input, which is the DATA argument, a file or stdin. It also returns the input's length, or -1 if
// that is unknown.
func (a *app) openInput(file string, args []string) (io.ReadCloser, int64, error) {
	input := io.NopCloser(a.stdin)
	f, _ := a.stdin.(*os.File)
	switch {
	case len(args) == 2 && args[1] != "-":
		return io.NopCloser(strings.NewReader(args[1])), -1, nil
	case file != "" && file != "-":
		var err error
		f, err = os.Open(file)
		if err != nil {
			return nil, 0, err
		}
		input = f
	case isTerminal(a.stdin):
		a.notef("Reading what you type. End it with Ctrl-D.")
	}
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return input, info.Size(), nil
	}
	return input, -1, nil
}

// untilInterrupted returns the result of read, or errInterrupted if ctx ends first. A read of the input cannot be
// cancelled, so it runs in a goroutine of its own, which may outlast the call.
func untilInterrupted[T any](ctx context.Context, read func() (T, error)) (none T, _ error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = read()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return none, errInterrupted
	case err := <-done:
		return result, err
	}
}

func (a *app) sendOne(ctx context.Context, p *producer, o sendOptions, input io.Reader) (err error) {
	m := o.template
	readAll := func() ([]byte, error) { return io.ReadAll(io.LimitReader(input, envelope.MaxData+1)) }
	m.Data, err = untilInterrupted(ctx, readAll)
	if err != nil {
		return err
	}

	if len(m.Data) > envelope.MaxData {
		return fmt.Errorf("the payload is over %s, the most that a message can hold; "+
			"to send it in parts, add --as NAME; to send its lines, add --lines", size(envelope.MaxData))
	}
	m.ContentType = cmp.Or(m.ContentType, contentType(m.Data))
	if err := complete(&m); err != nil {
		return err
	}
	if err := p.post(ctx, m.AppendBatchLine(nil), 1); err != nil {
		if p.inDoubt {
			return fmt.Errorf("%w\nit may have been stored: to try again with no duplicate, add --id %s", err, m.ID)
		}
		return err
	}
	return a.finishSend(ctx, p.endpoint, o, m.ID)
}

func (a *app) sendLines(ctx context.Context, p *producer, o sendOptions, input io.Reader, length int64) error {
	// Hide the progress bar if the user types the input, because the bar would overwrite the typed text.
	typed := o.file == "" && isTerminal(a.stdin)
	visible := isTerminal(a.stderr) && !typed
	bar := a.progressBar(length, progressbar.OptionShowBytes(true), progressbar.OptionSetVisibility(visible))
	p.notef = func(format string, args ...any) {
		_ = bar.Clear()
		a.notef(format, args...)
	}

	s := lineSender{
		producer: p,
		arrays:   o.batch,
		numbered: o.template.ID != "",
		progress: func(offset int64) { _ = bar.Set64(offset) },
	}
	payloads := payloadParser{template: o.template}
	parse := payloads.parse
	if o.batch {
		parse = batchParser(o.newIDs)
	}

	err := s.send(ctx, input, parse)
	_ = bar.Clear()
	if err == nil && payloads.objects > 0 && payloads.others > 0 {
		a.notef("Among JSON objects, %s went as text, from line %d on. To refuse such lines, add --content-type %s.",
			counted(payloads.others, "line"), payloads.firstOther, jsonType)
	}

	result := map[string]int{"accepted": s.sent}
	switch {
	case err == nil:
		return a.report(o.json, result, "Sent "+counted(s.sent, "message")+".")
	case o.json:
		return errors.Join(err, s.resumeAdvice(), a.printJSON(result))
	}
	return errors.Join(err, s.resumeAdvice())
}
