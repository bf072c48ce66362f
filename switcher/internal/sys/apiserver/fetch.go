package apiserver

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"
)

// Fetch returns the JSON of a resource. resource is a URL path with its query.
func (c *Client) Fetch(ctx context.Context, resource string) (json.RawMessage, error) {
	return get[json.RawMessage](ctx, c, resource)
}

// Request sends one request, and returns the body of the answer. A PATCH is a merge patch.
func (c *Client) Request(ctx context.Context, method, resource string, body []byte) (answer []byte, err error) {
	err = c.exchange(ctx, method, resource, body, func(response io.Reader) (err error) {
		answer, err = io.ReadAll(response)
		return err
	})
	return answer, err
}

// exchange sends one request, and passes the body of a successful answer to read.
func (c *Client) exchange(ctx context.Context, method, resource string, body []byte, read func(io.Reader) error) error {
	return c.retry(ctx, method, func(deadline time.Time) error {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		response, err := c.send(ctx, method, resource, body)
		if err != nil {
			return err
		}
		defer func() { _ = response.Close() }()
		if err := read(io.LimitReader(response, maxResponse)); err != nil {
			return c.transportError(fmt.Errorf("its answer can't be read: %w", err))
		}
		return nil
	})
}

// Patient returns a client for requests that pass through admission webhooks, each of which may take 30 seconds. caller
// names the owner of its credential in errors.
func (c *Client) Patient(caller string) *Client {
	return &Client{NodeName: c.NodeName, config: c.config, server: c.server, http: c.http, limit: 40 * time.Second, caller: caller}
}
