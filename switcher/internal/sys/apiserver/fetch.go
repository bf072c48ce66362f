package apiserver

import (
	"context"
	"encoding/json"
)

// Fetch returns the JSON of a resource. resource is a URL path with its query.
func (c *Client) Fetch(ctx context.Context, resource string) (json.RawMessage, error) {
	return get[json.RawMessage](ctx, c, resource)
}
