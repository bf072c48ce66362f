package cri

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// Five unary calls are all we need, and grpc-go with the CRI's types would add megabytes to the binary and work
// to every start of the loader. Unary gRPC is one HTTP/2 POST.

const (
	callLimit   = 5 * time.Second
	maxResponse = 16 << 20 // the kubelet's own limit
	frameHeader = 5
)

var errUnimplemented = errors.New("not implemented")

func dialer(socket string, http2 bool) *http.Client {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(http2)
	protocols.SetHTTP1(!http2)
	return &http.Client{Timeout: callLimit, Transport: &http.Transport{
		Protocols: &protocols,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
}

func call(ctx context.Context, client *http.Client, api, method string, request []byte) (message, error) {
	return post(ctx, client, api, "RuntimeService/"+method, request)
}

// post takes the method with its service.
func post(ctx context.Context, client *http.Client, api, method string, request []byte) (message, error) {
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request))), request...)
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/runtime."+api+"."+method, bytes.NewReader(frame))
	if err != nil {
		return nil, err
	}
	post.Header.Set("Content-Type", "application/grpc")
	post.Header.Set("TE", "trailers")
	response, err := client.Do(post)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponse))
	if err != nil {
		return nil, err
	}
	header := func(name string) string { return response.Header.Get(name) + response.Trailer.Get(name) }
	switch status := header("Grpc-Status"); {
	case status == "12":
		return nil, errUnimplemented
	case status != "0" || len(body) < frameHeader:
		return nil, fmt.Errorf("%s failed with gRPC status %q: %s", path.Base(method), status, header("Grpc-Message"))
	}
	return body[frameHeader:], nil
}

// message is an encoded protocol buffer.
type message []byte

// all returns the encoded values of a field, less the length of those that have one.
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
