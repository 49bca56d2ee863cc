package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"time"

	"github.com/relay/relay/client"
	"github.com/relay/relay/transport"
)

func Example() {
	// A test server takes the place of `relay primary`, which would listen on http://127.0.0.1:7070.
	relay := httptest.NewServer(transport.NewHandler(&node{}, transport.Options{}))
	defer relay.Close()

	c, err := client.New(relay.URL)
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	id, err := c.Send(ctx, client.Message{
		Topic:       "sales",
		ID:          "order-1",
		ContentType: "application/json",
		Data:        []byte(`{"total": 12.50}`),
	})
	fmt.Println(id, err)

	_, err = c.Send(ctx, client.Message{Topic: "no*star"})
	fmt.Println(errors.Is(err, client.ErrInvalid))
	// Output:
	// order-1 <nil>
	// true
}
