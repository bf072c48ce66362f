// Package console is what the two commands share: how they read a command line, and how they print.
package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"kubelet-switch/switcher/fleet"
)

// The output formats.
const (
	Text       = "text"
	JSON       = "json"
	Wide       = "wide"
	Prometheus = "prometheus"
)

// Output is stdout for the result, and stderr for the rest.
type Output struct {
	Stdout io.Writer
	Format string
	colour bool
	Err    error // the first error from writing the result

	mu      sync.Mutex
	started time.Time
	step    []string
	drawn   int          // lines on the terminal
	ticker  *time.Ticker // set while a line on a terminal is being updated
}

// Terminal reports whether a person can be expected at the other end of a file.
func Terminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

func New(format string) *Output {
	return &Output{Stdout: os.Stdout, Format: format, colour: Terminal(os.Stdout) && os.Getenv("NO_COLOR") == "", started: time.Now()}
}

// Show prints a result as JSON or as text, unless there is an error.
func Show[T any](o *Output, result T, err error, text func(T)) error {
	o.EndProgress()
	switch {
	case err != nil:
		return err
	case o.Format == JSON:
		var document strings.Builder
		encoder := json.NewEncoder(&document)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(result); err != nil {
			return err
		}
		o.Write(escapeJSON(document.String()))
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

func (o *Output) Write(text string) {
	_, err := io.WriteString(o.Stdout, text)
	o.Err = cmp.Or(o.Err, err)
}

// Line prints one line, with any control character in it escaped.
func (o *Output) Line(format string, args ...any) {
	o.Write(fleet.Printable(fmt.Sprintf(format, args...)) + "\n")
}

func (o *Output) Paint(code, text string) string {
	if !o.colour {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

func (o *Output) Warn(message string) {
	fmt.Fprintln(os.Stderr, "warning:", fleet.Printable(fleet.AsError(errors.New(message)).Message))
}

type errorDocument struct {
	Error *fleet.Error `json:"error"`
}

// Failure says why the command could not run, and returns the exit code.
func (o *Output) Failure(e *fleet.Error) int {
	_ = Show(o, errorDocument{e}, nil, func(errorDocument) {})
	fmt.Fprintln(os.Stderr, "kubelet-switch:", fleet.Printable(e.Message))
	if e.ID == "usage" {
		fmt.Fprintln(os.Stderr, "  hint: see kubelet-switch --help")
		return ExitUsage
	}
	if e.ID == fleet.Refused {
		return ExitRefused
	}
	return ExitCantRun
}

// Progress shows the step and the time so far: a line that updates on a terminal, plain lines elsewhere.
func (o *Output) Progress(step string) { o.Activity([]string{step}) }

// Activity is Progress for a step with several lines.
func (o *Output) Activity(lines []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if slices.Equal(lines, o.step) {
		return
	}
	o.step = lines
	if !Terminal(os.Stderr) {
		fmt.Fprintf(os.Stderr, "[%5.1fs] %s\n", time.Since(o.started).Seconds(), fleet.Printable(strings.Join(lines, "; ")))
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

// Notice prints a line on stderr that stays.
func (o *Output) Notice(line string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	fmt.Fprintln(os.Stderr, o.erase()+fleet.Printable(line))
}

// erase returns what removes the progress from the terminal.
func (o *Output) erase() string {
	drawn := o.drawn
	if o.drawn = 0; drawn == 0 {
		return ""
	}
	return "\r" + strings.Repeat("\x1b[K\x1b[A", drawn-1) + "\x1b[K"
}

func (o *Output) redraw() {
	if o.ticker == nil {
		return
	}
	// A line that wraps, or that has left the screen, can't be erased.
	width, height, _ := term.GetSize(int(os.Stderr.Fd()))
	lead, lines := "["+time.Since(o.started).Round(time.Second).String()+"] ", []string{}
	for _, line := range o.step[:min(len(o.step), max(cmp.Or(height, 24)-1, 1))] {
		text := []rune(lead + fleet.Printable(line))
		lead, lines = "  ", append(lines, string(text[:min(len(text), cmp.Or(width, 200)-1)]))
	}
	fmt.Fprint(os.Stderr, o.erase(), strings.Join(lines, "\n"))
	o.drawn = len(lines)
}

func (o *Output) EndProgress() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ticker != nil {
		o.ticker.Stop()
		o.ticker = nil
		fmt.Fprint(os.Stderr, o.erase())
	}
}

func (o *Output) Table(rows [][]string) {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = fleet.Printable(row[i])
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // into memory
	for line := range strings.Lines(text.String()) {
		o.Write(strings.TrimRight(line, " \n") + "\n")
	}
}

func (o *Output) Findings(findings []fleet.Finding) {
	colours := map[string]string{"error": "1;31", "warning": "1;33", "info": "1"}
	for _, f := range findings {
		o.Write(o.Paint(colours[string(f.Severity)], fmt.Sprintf("%s[%s]", f.Severity, f.ID)))
		if f.Ignored {
			f.Message += " (ignored)"
		}
		o.Line(": %s", f.Message)
		for line := range strings.Lines(f.Details) {
			o.Line("  %s", strings.TrimSuffix(line, "\n"))
		}
		if f.File != "" {
			o.Line("  at %s", f.Source)
		}
		lead := "  hint: "
		for line := range strings.Lines(f.Hint) {
			o.Line("%s%s", lead, strings.TrimSuffix(line, "\n"))
			lead = "        "
		}
	}
}

// The exit codes are a contract with scripts.
const (
	ExitOK          = 0
	ExitCantRun     = 1
	ExitUsage       = 2
	ExitRefused     = 3
	ExitUndone      = 4
	ExitNeedsRepair = 5
)

// RefusedUnless returns the exit code for a verdict.
func RefusedUnless(ok bool) int {
	if ok {
		return ExitOK
	}
	return ExitRefused
}

// Usage returns the error for a command line that is not valid.
func Usage(format string, args ...any) error {
	return &fleet.Error{ID: "usage", Message: fmt.Sprintf(format, args...)}
}
