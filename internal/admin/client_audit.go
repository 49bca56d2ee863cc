package admin

import (
	"context"
	"net/http"
	"strconv"

	"github.com/relay/relay/internal/api"
)

// Audit returns one page of the list of who changed what, newest first.
func (c *Client) Audit(ctx context.Context, q api.AuditQuery) (api.Audit, error) {
	values := encodeFilter(api.Filter{Since: q.Since, Before: q.Before})
	if q.By != "" {
		values.Set("by", q.By)
	}
	if q.Limit != 0 {
		values.Set("limit", strconv.Itoa(q.Limit))
	}
	if q.After != "" {
		values.Set("after", q.After)
	}
	return call[api.Audit](ctx, c, http.MethodGet, "/v1/audit?"+values.Encode(), nil)
}
