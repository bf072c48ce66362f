package full

import (
	"bytes"
	"sync"

	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/sys/sandbox"
)

// maxLine is enough for the plan of a pod with hundreds of containers. The rest of a longer line is dropped.
const maxLine = 256 << 10

// output splits a kubelet's output into lines for the judge.
type output struct {
	mu      sync.Mutex
	log     judge.Log
	line    []byte
	printed func(line string)
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for part := range bytes.Lines(data) {
		part, complete := bytes.CutSuffix(part, []byte("\n"))
		o.line = append(o.line, part[:min(len(part), maxLine-len(o.line))]...)
		if !complete {
			continue
		}
		if !bytes.HasPrefix(o.line, []byte(sandbox.FullName+": ")) { // skip the sandbox's own exit message
			line := string(o.line)
			o.log.Add(line)
			o.printed(line)
		}
		o.line = o.line[:0]
	}
	return len(data), nil
}

// flush completes a last line that has no newline.
func (o *output) flush() { _, _ = o.Write([]byte("\n")) }
