package testtree

import (
	"bytes"
	"strings"
	"sync"
	"testing"
)

// Log keeps the lines of a slog.TextHandler. An error among them, such as an unexpected state, fails the test.
type Log struct {
	T    testing.TB
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(" level=ERROR ")) {
		l.T.Errorf("%s", line)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
