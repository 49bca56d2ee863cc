// Package transport is relay's HTTP. It has two jobs, which share one [Handler] and one memory budget.
//
// # The producer API
//
// Programs send messages with POST /v1/topics/{topic} and POST /v1/batch, and other services call inbound webhooks.
// The files are producer_*.go.
//
// # The link
//
// A [Sender] sends batches to another relay, whose [Handler] receives them. The batches go on a stream, which is a
// WebSocket, or as POSTs where the network cannot carry a stream. A site can also open a stream in order to receive:
// the site's end is a [Subscription], and the secondary's end is a [Downlink]. The files are link_*.go:
//
//	link_body.go                   the encoding of batches, acknowledgements and receipts
//	link_receive.go                how a received batch reaches the node
//	link_sender.go, link_peer.go   the Sender, and one relay that it sends to
//	link_route.go, _failover.go    which relay of a list gets the batches
//	link_carrier.go                whether a batch goes on a stream or as a POST
//	link_post*.go                  one batch as a POST
//	link_stream_*.go               the stream's frames, and its two ends
//	link_site_*.go                 the streams that go down to sites, and sites' reports of their health
//	link_site_line*.go             the lines that carry head office's admin requests to a site
//	link_steps.go                  reads and writes that show progress on a slow network
//
// The other files serve both jobs: the server and the client, routing, uploads, the memory budget and errors.
//
// # Rules for both
//
//   - A 2xx is sent only after the node has synced the messages. Nothing of a refused request is stored.
//   - Memory is taken as bytes arrive, and never for a size that a client announces.
//   - A sender believes only an acknowledgement that echoes its own request.
//   - Authentication is left to middleware.
package transport
