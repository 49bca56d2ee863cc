package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/relay/relay/client"
)

// finishSend prints the id of a message that the relay has stored. With --wait, it then waits for the delivery.
func (a *app) finishSend(ctx context.Context, e *endpoint, o sendOptions, id string) error {
	if !o.wait {
		return a.report(o.json, map[string]string{"id": id}, id)
	}
	if !o.json {
		fmt.Fprintln(a.stdout, id)
	}
	receipt, err := awaitDelivery(ctx, e, o, id)
	if o.json {
		result := struct {
			ID string `json:"id"`
			client.Receipt
		}{id, receipt}
		err = errors.Join(err, a.printJSON(result))
	}
	return err
}

func awaitDelivery(ctx context.Context, e *endpoint, o sendOptions, id string) (client.Receipt, error) {
	c, err := client.New(e.url, client.WithToken(e.token), client.WithHTTPClient(e.http))
	if err != nil {
		return client.Receipt{}, err
	}
	defer c.Close()
	if o.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.timeout)
		defer cancel()
	}

	const goesOn = "the relay has the message, and goes on trying; see 'relay status'"
	receipt, err := c.Await(ctx, o.template.Topic, id)
	switch state := cmp.Or(receipt.State, "not delivered"); {
	case errors.Is(err, context.DeadlineExceeded):
		return receipt, fmt.Errorf("still %s after %v, which --timeout sets\n%s", state, o.timeout, goesOn)
	case errors.Is(err, context.Canceled):
		return receipt, fmt.Errorf("%w\n%s", errInterrupted, goesOn)
	case errors.Is(err, client.ErrUndelivered):
		return receipt, fmt.Errorf("%w\n'relay messages --id ID' has the details", err)
	}
	return receipt, err
}
