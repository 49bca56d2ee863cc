package server_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/relay/relay/client"
	"github.com/relay/relay/server"
)

// This example puts a relay in front of an application's webhook, sends an order, and waits for its delivery.
func Example() {
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Printf("the application got %s\n", body)
	}))
	defer app.Close()

	dir, err := os.MkdirTemp("", "relay")
	check(err)
	defer os.RemoveAll(dir)
	relay, err := server.Start(server.Options{
		Config:    "destinations: [{sink: '${APP}'}]",
		Env:       []string{"APP=" + app.URL},
		DataDir:   dir,
		FreePorts: true,
	})
	check(err)
	defer relay.Close()

	c, err := client.New(relay.URL())
	check(err)
	defer c.Close()
	id, err := c.Send(context.Background(), client.Message{Topic: "orders", Data: []byte("order 1042")})
	check(err)
	receipt, err := c.Await(context.Background(), "orders", id)
	check(err)
	fmt.Println(receipt.State)

	// Output:
	// the application got order 1042
	// delivered
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
