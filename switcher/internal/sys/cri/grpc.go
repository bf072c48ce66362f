package cri

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// A few unary calls are all that is needed, and grpc-go with the CRI's types would add megabytes to the binary and work
// to every start of the loader. Unary gRPC is one HTTP/2 POST.

const (
	callLimit   = 5 * time.Second
	maxResponse = 16 << 20 // the kubelet's own limit
	frameHeader = 5

	contentType   = "application/grpc"
	statusHeader  = "Grpc-Status"
	messageHeader = "Grpc-Message"
)

// The gRPC status codes in use.
const (
	StatusOK            = "0"
	StatusUnimplemented = "12"
	StatusUnavailable   = "14"
)

var errUnimplemented = errors.New("not implemented")

// Transport connects to a runtime's socket: with HTTP/2 for gRPC, or else with HTTP/1.
func Transport(socket string, http2 bool) *http.Transport {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(http2)
	protocols.SetHTTP1(!http2)
	return &http.Transport{
		Protocols: &protocols,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}
}

func dialer(socket string, http2 bool) *http.Client {
	return &http.Client{Timeout: callLimit, Transport: Transport(socket, http2)}
}

func call(ctx context.Context, client *http.Client, api, method string, request []byte) (message, error) {
	return post(ctx, client, api, "RuntimeService/"+method, request)
}

// post makes one unary call. method includes the service, as in "ImageService/ImageStatus".
func post(ctx context.Context, client *http.Client, api, method string, request []byte) (message, error) {
	reply, err := Exchange(ctx, client, api, method, Frame(request))
	switch {
	case err != nil:
		return nil, err
	case reply.Status == StatusUnimplemented:
		return nil, errUnimplemented
	case reply.Status != StatusOK || len(reply.Frames) < frameHeader:
		why, _ := url.PathUnescape(reply.Message)
		return nil, fmt.Errorf("%s failed with gRPC status %q: %s", path.Base(method), reply.Status, cmp.Or(why, reply.Message))
	}
	return reply.Frames[frameHeader:], nil
}

// Reply is the answer to a unary call. Message is percent-encoded.
type Reply struct {
	Frames          []byte
	Status, Message string
}

// Frame wraps an encoded message for the wire.
func Frame(message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
}

// Exchange makes one unary call with a framed request.
func Exchange(ctx context.Context, client *http.Client, api, method string, frame []byte) (Reply, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/runtime."+api+"."+method, bytes.NewReader(frame))
	if err != nil {
		return Reply{}, err
	}
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("TE", "trailers")
	response, err := client.Do(request)
	if err != nil {
		return Reply{}, errors.Unwrap(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponse))
	header := func(name string) string { return response.Header.Get(name) + response.Trailer.Get(name) }
	return Reply{body, header(statusHeader), header(messageHeader)}, err
}

// Send is the server's side of Exchange.
func (r Reply) Send(w http.ResponseWriter) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Trailer", statusHeader+", "+messageHeader)
	w.WriteHeader(http.StatusOK)
	_, _ = w.Write(r.Frames) // the client may have disconnected
	w.Header().Set(statusHeader, r.Status)
	w.Header().Set(messageHeader, r.Message)
}

// Text returns a string from a framed message, by the numbers of the fields that lead to it.
func Text(frame []byte, path ...protowire.Number) string {
	m := message(frame[min(frameHeader, len(frame)):])
	for _, field := range path {
		m = m.one(field)
	}
	return string(m)
}

// message is an encoded protocol buffer.
type message []byte

// all returns the encoded values of a field, without their length prefixes.
func (m message) all(field protowire.Number) []message {
	var values []message
	for len(m) > 0 {
		number, kind, size := protowire.ConsumeField(m)
		if size < 0 {
			break
		}
		if number == field {
			_, _, tag := protowire.ConsumeTag(m)
			value := m[tag:size]
			if kind == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			values = append(values, value)
		}
		m = m[size:]
	}
	return values
}

func (m message) one(field protowire.Number) message {
	if values := m.all(field); len(values) > 0 {
		return values[len(values)-1]
	}
	return nil
}

func (m message) text(field protowire.Number) string { return string(m.one(field)) }

func (m message) number(field protowire.Number) uint64 {
	n, _ := protowire.ConsumeVarint(m.one(field))
	return n
}

// entry looks a key up in a map of strings.
func (m message) entry(field protowire.Number, key string) string {
	for _, e := range m.all(field) {
		if e.text(1) == key {
			return e.text(2)
		}
	}
	return ""
}
