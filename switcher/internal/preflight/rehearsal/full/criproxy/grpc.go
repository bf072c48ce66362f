package criproxy

import (
	"encoding/binary"
	"io"
	"log"
	"net/http"
	"net/url"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	contentType   = "application/grpc"
	statusHeader  = "Grpc-Status"
	messageHeader = "Grpc-Message"
	frameHeader   = 5

	ok            = "0"
	unimplemented = "12"
	unavailable   = "14"
)

func succeed(w http.ResponseWriter, message []byte) {
	frame := binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))
	reply(w, append(frame, message...), ok, "")
}

func fail(w http.ResponseWriter, status, message string) {
	reply(w, nil, status, url.PathEscape(message))
}

func reply(w http.ResponseWriter, frames []byte, status, message string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Trailer", statusHeader+", "+messageHeader)
	w.WriteHeader(http.StatusOK)
	_, _ = w.Write(frames) // the kubelet may have gone
	w.Header().Set(statusHeader, status)
	w.Header().Set(messageHeader, message)
}

// text returns a string from a framed message, by the numbers of the fields that lead to it.
func text(frame []byte, path ...protowire.Number) string {
	message := frame[min(frameHeader, len(frame)):]
	for _, field := range path {
		message = bytesField(message, field)
	}
	return string(message)
}

func bytesField(message []byte, field protowire.Number) []byte {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			break
		}
		if number == field && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			return value
		}
		message = message[size:]
	}
	return nil
}

// silent keeps the server from printing that a connection broke, which each does when the kubelet is killed.
func silent() *log.Logger { return log.New(io.Discard, "", 0) }
