package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Status is the state of the member that answered.
type Status struct {
	URL, Version string
	// Size is that of its database, and so of a snapshot, in bytes.
	Size int64
	// Alarms are those of the whole cluster, such as NOSPACE.
	Alarms []string
}

// Status asks the first member that answers.
func (a Access) Status(ctx context.Context) (s Status, err error) {
	client, err := a.client()
	if err != nil {
		return s, err
	}
	defer client.CloseIdleConnections()
	for _, url := range a.URLs {
		if s, err = statusOf(ctx, client, url); err == nil {
			break
		}
	}
	return s, err
}

func statusOf(ctx context.Context, client *http.Client, url string) (Status, error) {
	member, err := call[struct {
		Version string
		DBSize  int64 `json:"dbSize,string"`
	}](ctx, client, http.MethodPost, url+"/v3/maintenance/status")
	if err != nil {
		return Status{}, err
	}
	// An empty request lists the alarms.
	list, err := call[struct{ Alarms []struct{ Alarm string } }](ctx, client, http.MethodPost, url+"/v3/maintenance/alarm")
	s := Status{URL: url, Version: member.Version, Size: member.DBSize}
	for _, a := range list.Alarms {
		s.Alarms = append(s.Alarms, a.Alarm)
	}
	return s, err
}

// maxPart is far more than the 32 KiB that etcd sends at a time.
const maxPart = 4 << 20

// Snapshot streams a snapshot of one member, in the format of etcdctl snapshot save. It fails if the member is silent for
// patience, or if the snapshot does not match the digest at its end.
func (a Access) Snapshot(ctx context.Context, url string, patience time.Duration, to io.Writer) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	defer client.CloseIdleConnections()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(patience, func() { cancel(fmt.Errorf("%s sent nothing for %s", url, patience)) })
	defer silence.Stop()
	body, err := open(ctx, client, http.MethodPost, url+"/v3/maintenance/snapshot")
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	limited := &io.LimitedReader{R: body}
	digest, parts := sha256.New(), json.NewDecoder(limited)
	var tail []byte // the last bytes so far, which may be the digest
	for {
		var part struct {
			Result struct{ Blob []byte }
			Error  *struct{ Message string }
		}
		limited.N = maxPart
		silence.Reset(patience)
		err := parts.Decode(&part)
		silence.Stop() // a slow disk is not etcd's silence
		switch {
		case errors.Is(err, io.EOF) && bytes.Equal(digest.Sum(nil), tail):
			return nil
		case errors.Is(err, io.EOF):
			return fmt.Errorf("the snapshot from %s does not match its digest", url)
		case err != nil:
			return fmt.Errorf("reading the snapshot from %s: %w", url, err)
		case part.Error != nil:
			return fmt.Errorf("%s has ended the snapshot: %s", url, part.Error.Message)
		}
		if _, err := to.Write(part.Result.Blob); err != nil {
			return err
		}
		tail = append(tail, part.Result.Blob...)
		content := max(0, len(tail)-sha256.Size)
		digest.Write(tail[:content])
		tail = append(tail[:0], tail[content:]...)
	}
}
