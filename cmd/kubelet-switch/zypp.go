package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// maxFrame is far larger than the step list of a full distribution upgrade.
const maxFrame = 16 << 20

var errBadFrame = errors.New("bad frame from libzypp")

// serve answers libzypp's frames until it disconnects. It answers a bad one too, so that zypper never waits.
func serve(in io.Reader, out io.Writer, begin, end func()) error {
	var bad error
	for frames := bufio.NewReader(in); ; {
		command, err := readFrame(frames)
		reply := "ACK"
		switch {
		case errors.Is(err, errBadFrame):
			bad = err
		case errors.Is(err, io.EOF):
			return bad
		case err != nil:
			return err
		case command == "COMMITBEGIN":
			begin()
		case command == "COMMITEND":
			end()
		case command != "PLUGINBEGIN" && command != "PLUGINEND" && command != "_DISCONNECT":
			reply = "_ENOMETHOD"
		}
		if _, err := io.WriteString(out, reply+"\n\n\x00"); err != nil || command == "_DISCONNECT" {
			return errors.Join(bad, err)
		}
	}
}

// readFrame returns a frame's command and skips the rest, because the disk shows more than the step list does. A frame is
// a command line, header lines, an empty line, a body and a NUL. From libzypp 17.34.2 a header gives the body's length,
// and the body may hold NULs. Escapes in headers don't affect the framing.
func readFrame(r *bufio.Reader) (command string, err error) {
	size, length := 0, 0
	for {
		line, ended, err := readLine(r, &size)
		switch value, isLength := strings.CutPrefix(line, "content-length:"); {
		case err != nil:
			return "", err
		case ended:
			return "", fmt.Errorf("%w: it ends before its body", errBadFrame)
		case command == "":
			command = line // empty lines may stand between frames
		case isLength:
			if length, err = strconv.Atoi(strings.TrimSpace(value)); err != nil || length < 0 || length > maxFrame {
				return "", cmp.Or(skipFrame(r, &size), fmt.Errorf("%w: its content-length is %.20q", errBadFrame, value))
			}
		case line == "":
			if _, err := r.Discard(length); err != nil {
				return "", err
			}
			size += length
			if err := skipFrame(r, &size); err != nil {
				return "", err
			}
			if size > maxFrame {
				return "", fmt.Errorf("%w: it is larger than 16 MiB", errBadFrame)
			}
			return command, nil
		}
	}
}

// readLine reads a line, and truncates a long one. ended means that a NUL came before the newline.
func readLine(r *bufio.Reader, size *int) (line string, ended bool, err error) {
	const longest = 256
	for text := []byte{}; ; *size++ {
		c, err := r.ReadByte()
		if err != nil || c == '\n' || c == 0 {
			return strings.TrimSuffix(string(text), "\r"), c == 0, err
		}
		if len(text) < longest {
			text = append(text, c)
		}
	}
}

func skipFrame(r *bufio.Reader, size *int) error {
	for {
		part, err := r.ReadSlice(0)
		if *size += len(part); !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}
