package apiserver

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"
)

// watch calls changed for each event of a watch. It returns when that fails, or when ctx or the connection ends.
func watch[T any](ctx context.Context, c *Client, resource string, changed func(object T, deleted bool) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var body io.ReadCloser
	err := c.retry(ctx, http.MethodGet, func(deadline time.Time) (err error) {
		hung := time.AfterFunc(time.Until(deadline), func() { cancel(context.DeadlineExceeded) })
		defer hung.Stop()
		body, err = c.send(ctx, http.MethodGet, resource, nil)
		return err
	})
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object json.RawMessage // a T, or the Status of an ERROR
		}
		if err := events.Decode(&event); err != nil {
			return c.transportError(fmt.Errorf("the watch ended: %w", err))
		}
		switch event.Type {
		case "ADDED", "MODIFIED", "DELETED":
			var object T
			if err := json.Unmarshal(event.Object, &object); err != nil {
				return c.transportError(fmt.Errorf("its answer can't be read: %w", err))
			}
			if err := changed(object, event.Type == "DELETED"); err != nil {
				return err
			}
		case "ERROR":
			var status struct {
				Code    int
				Message string
			}
			_ = json.Unmarshal(event.Object, &status) // it is an error whatever it holds
			return &Error{Address: c.server.Host, Status: status.Code, Cause: "ended the watch with an error: " + status.Message}
		}
	}
}
