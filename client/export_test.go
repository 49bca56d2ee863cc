package client

const MaxRequests = maxRequests

// Queued returns how many calls wait for a request.
func (c *Client) Queued() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.queue)
}
