package client

const MaxRequests = maxRequests

// Queued returns how many messages wait in the client to be put in an HTTP request.
func (c *Client) Queued() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.queue)
}
