package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

// converse returns the replies and the calls, in their order.
func converse(frames string) (string, error) {
	var log strings.Builder
	err := serve(strings.NewReader(frames), &log, func() { log.WriteString("begin ") }, func() { log.WriteString("end ") })
	return strings.TrimSpace(strings.ReplaceAll(log.String(), "\n\n\x00", " ")), err
}

func sized(command, body string) string {
	return fmt.Sprintf("%s\ncontent-length:%d\nuserdata:a\\cb\\n\n\n%s\x00", command, len(body), body)
}

const (
	oldCommit = "PLUGINBEGIN\nuserdata:x\n\n\x00COMMITBEGIN\n\n{\n\n}\x00COMMITEND\n\n{}\x00PLUGINEND\n\n\x00_DISCONNECT\n\n\x00"
	commitEnd = "COMMITEND\n\n\x00"
)

func TestFrames(t *testing.T) {
	for _, c := range []struct {
		name, frames, want string
		bad                bool
	}{
		{"the old format", oldCommit, "ACK begin ACK end ACK ACK ACK", false},
		{"the new format", sized("COMMITBEGIN", "{}") + "\n" + sized("COMMITEND", ""), "begin ACK end ACK", false},
		{"a frame within a body", sized("COMMITBEGIN", "\x00"+commitEnd), "begin ACK", false},
		{"CRLF", "COMMITBEGIN\r\n\r\n\x00", "begin ACK", false},
		{"an unknown command", "NEWER\n\n\x00" + commitEnd, "_ENOMETHOD end ACK", false},
		{"nothing after the disconnect", "_DISCONNECT\n\n\x00" + commitEnd, "ACK", false},
		{"cut short", "COMMITBEGIN\ncontent-length:9\n\n{", "", false},
		{"no body", "COMMITBEGIN\x00" + commitEnd, "ACK end ACK", true},
		{"a length that is no number", "COMMITBEGIN\ncontent-length:x\n\n\x00" + commitEnd, "ACK end ACK", true},
		{"a negative length", "COMMITBEGIN\ncontent-length:-1\n\n\x00" + commitEnd, "ACK end ACK", true},
		{"just small enough", sized("COMMITBEGIN", strings.Repeat("x", maxFrame-100)), "begin ACK", false},
		{"too large, by its length", sized("COMMITBEGIN", strings.Repeat("x", maxFrame+1)) + commitEnd, "ACK end ACK", true},
		{"too large, with no length", "COMMITBEGIN\n\n" + strings.Repeat("x", maxFrame) + "\x00" + commitEnd, "ACK end ACK", true},
	} {
		if got, err := converse(c.frames); got != c.want || errors.Is(err, errBadFrame) != c.bad {
			t.Errorf("%s: got %q and %v, want %q", c.name, got, err, c.want)
		}
	}
}

// Any bytes get at most one reply for each NUL. As the body of a frame, they get exactly one.
func FuzzFrames(f *testing.F) {
	for _, seed := range []string{oldCommit, sized("COMMITEND", "\x00"), "\x00\x00", "A\ncontent-length:99999999999999999999\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		got, err := converse(data)
		if replies := strings.Count(got, "ACK") + strings.Count(got, "_ENOMETHOD"); replies > strings.Count(data, "\x00") || err != nil && !errors.Is(err, errBadFrame) {
			t.Fatalf("got %q and %v", got, err)
		}
		if got, err := converse(sized("COMMITBEGIN", data) + commitEnd); got != "begin ACK end ACK" || err != nil {
			t.Fatalf("as a body: got %q and %v", got, err)
		}
	})
}

func TestWorkThatHangsDoesNotHoldTheReply(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	if err := inTime(t.Context(), time.Millisecond, func(context.Context) error { <-release; return nil }); err == nil {
		t.Fatal("no error")
	}
}
