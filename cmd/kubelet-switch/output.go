package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"kubelet-switch/switcher"
)

const (
	textFormat       = "text"
	jsonFormat       = "json"
	wideFormat       = "wide"
	prometheusFormat = "prometheus"
)

// output is stdout for the result, and stderr for the rest.
type output struct {
	stdout io.Writer
	format string
	colour bool
	err    error // the first error from writing the result
	// early is what was printed before the switch, so that its result does not repeat it.
	early switcher.Verdict

	mu      sync.Mutex
	started time.Time
	step    string
	ticker  *time.Ticker // set while a line on a terminal is being updated
}

func terminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

func newOutput(format string) *output {
	return &output{stdout: os.Stdout, format: format, colour: terminal(os.Stdout) && os.Getenv("NO_COLOR") == "", started: time.Now()}
}

// show prints a result as JSON or as text, unless there is an error.
func show[T any](o *output, result T, err error, text func(T)) error {
	o.endProgress()
	switch {
	case err != nil:
		return err
	case o.format == jsonFormat:
		var document strings.Builder
		encoder := json.NewEncoder(&document)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(result); err != nil {
			return err
		}
		o.write(escapeJSON(document.String()))
	default:
		text(result)
	}
	return nil
}

// escapeJSON escapes the control characters that JSON allows but a terminal would interpret.
func escapeJSON(document string) string {
	var out strings.Builder
	for _, r := range document {
		if r >= 0x7f && r <= 0x9f || r >= 0x202a && r <= 0x202e || r >= 0x2066 && r <= 0x2069 {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func (o *output) write(text string) {
	_, err := io.WriteString(o.stdout, text)
	o.err = cmp.Or(o.err, err)
}

// line prints one line, with any control character in it escaped.
func (o *output) line(format string, args ...any) {
	o.write(switcher.Printable(fmt.Sprintf(format, args...)) + "\n")
}

func (o *output) paint(code, text string) string {
	if !o.colour {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

func (o *output) warn(message string) {
	fmt.Fprintln(os.Stderr, "warning:", switcher.Printable(switcher.AsError(errors.New(message)).Message))
}

type errorDocument struct {
	Error *switcher.Error `json:"error"`
}

// failure says why the command could not run, and returns the exit code.
func (o *output) failure(e *switcher.Error) int {
	_ = show(o, errorDocument{e}, nil, func(errorDocument) {})
	fmt.Fprintln(os.Stderr, "kubelet-switch:", switcher.Printable(e.Message))
	if e.ID == "usage" {
		fmt.Fprintln(os.Stderr, "  hint: see kubelet-switch --help")
		return exitUsage
	}
	return exitCantRun
}

// progress shows the step and the time so far: one line that updates on a terminal, plain lines elsewhere.
func (o *output) progress(step string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	step = switcher.Printable(step)
	if step == o.step {
		return
	}
	o.step = step
	if !terminal(os.Stderr) {
		fmt.Fprintf(os.Stderr, "[%5.1fs] %s\n", time.Since(o.started).Seconds(), step)
		return
	}
	if o.ticker == nil {
		o.ticker = time.NewTicker(time.Second / 4)
		go func(ticks <-chan time.Time) {
			for range ticks {
				o.mu.Lock()
				o.redraw()
				o.mu.Unlock()
			}
		}(o.ticker.C)
	}
	o.redraw()
}

const clearLine = "\r\x1b[K"

func (o *output) redraw() {
	if o.ticker == nil {
		return
	}
	text := []rune(fmt.Sprintf("[%3.0fs] %s", time.Since(o.started).Seconds(), o.step))
	if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 1 {
		text = text[:min(len(text), width-1)] // a line that wraps can't be cleared
	}
	fmt.Fprint(os.Stderr, clearLine, string(text))
}

func (o *output) endProgress() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ticker != nil {
		o.ticker.Stop()
		o.ticker = nil
		fmt.Fprint(os.Stderr, clearLine)
	}
}
