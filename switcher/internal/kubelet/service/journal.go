package service

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"math"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/sys/unix"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
)

// journalctl runs that program, and returns "" if it fails. Reading the journal in-process would need libsystemd and cgo.
func journalctl(args ...string) string {
	program, err := exec.LookPath("journalctl")
	if err != nil {
		return ""
	}
	args = append([]string{program, "--quiet", "--no-pager"}, args...)
	output, err := child.Run(context.Background(), child.Spec{Path: program, Args: args, Env: []string{child.SystemPath}, Limit: callLimit})
	if err != nil {
		return ""
	}
	return output
}

// entry is one journal line. The invocation ID is in About for systemd's own lines, and in From for a unit's output.
type entry struct {
	About   string `json:"INVOCATION_ID"`
	From    string `json:"_SYSTEMD_INVOCATION_ID"`
	Message string `json:"MESSAGE"`
	Time    int64  `json:"__MONOTONIC_TIMESTAMP,string"`
}

func entries(args ...string) []entry {
	var all []entry
	format := []string{"--output=json", "--all", "--output-fields=INVOCATION_ID,_SYSTEMD_INVOCATION_ID,MESSAGE", "--boot"}
	for line := range strings.Lines(journalctl(append(format, args...)...)) {
		var e entry
		if json.Unmarshal([]byte(line), &e) == nil {
			all = append(all, e)
		}
	}
	return all
}

// LastError returns the last error of one invocation of the kubelet, or "". If about is set, only errors that contain
// it count.
func (*Systemd) LastError(invocation, about string) string {
	if invocation == "" {
		return ""
	}
	// Old kubelets follow their error with the usage, or with the stack of every goroutine.
	text := journalctl("--output=cat", "--lines=2000", "_SYSTEMD_INVOCATION_ID="+invocation)
	if text == "" {
		text = readLate(entries("--lines=1000", "_SYSTEMD_UNIT="+launch.UnitName, "+", "_PID=1", "UNIT="+launch.UnitName), invocation)
	}
	return log.LastError(text, about)
}

// FollowLog passes on the recent and the new lines of one invocation of the kubelet, and of containerd and CRI-O, until
// ctx ends. Without journalctl it passes on nothing.
func (*Systemd) FollowLog(ctx context.Context, invocation string, each func(line string)) {
	program, err := exec.LookPath("journalctl")
	if err != nil {
		return
	}
	lines, stream := io.Pipe()
	go func() {
		args := []string{program, "--quiet", "--no-pager", "--follow", "--all", "--boot", "--lines=1000", "--output=cat",
			"_SYSTEMD_INVOCATION_ID=" + invocation, "+", "_COMM=containerd", "_COMM=crio"}
		_, err := child.Run(ctx, child.Spec{Path: program, Args: args, Env: []string{child.SystemPath}, Limit: math.MaxInt64, Stream: stream})
		stream.CloseWithError(err)
	}()
	for reader := bufio.NewReader(lines); ; {
		line, err := reader.ReadString('\n')
		if err != nil {
			return
		}
		each(strings.TrimSuffix(line, "\n"))
	}
}

// readLate returns the lines of an invocation that exited before journald read its output, as happens on a busy node.
// Such lines have no invocation ID, so they are matched by their position between systemd's own lines.
func readLate(unit []entry, invocation string) string {
	var log strings.Builder
	var current string
	for _, e := range unit {
		if e.About != "" {
			current = e.About
		} else if e.From == "" && current == invocation {
			log.WriteString(e.Message + "\n")
		}
	}
	return log.String()
}

// Death is an invocation of the kubelet that exited without being stopped. Time is when systemd started the next one.
type Death struct {
	Invocation string
	Time       time.Time
}

// Deaths returns up to count of the most recent deaths, oldest first.
func (*Systemd) Deaths(count int) []Death {
	const restartScheduled = "5eb03494b6584870a536b337290809b3" // SD_MESSAGE_UNIT_RESTART_SCHEDULED
	var sinceBoot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &sinceBoot) // fails only for an unknown clock
	booted := time.Now().Add(-time.Duration(sinceBoot.Nano()))
	var deaths []Death
	for _, e := range entries("--lines="+strconv.Itoa(count), "_PID=1", "UNIT="+launch.UnitName, "MESSAGE_ID="+restartScheduled) {
		deaths = append(deaths, Death{e.About, booted.Add(time.Duration(e.Time) * time.Microsecond)})
	}
	return deaths
}

// Log sends a message to the journal, if there is one. The fields' names get a prefix.
func Log(warning bool, message string, fields map[string]string) {
	named := map[string]string{"SYSLOG_IDENTIFIER": "kubelet-switch"}
	for name, value := range fields {
		named["KUBELET_SWITCH_"+name] = value
	}
	priority := journal.PriNotice
	if warning {
		priority = journal.PriErr
	}
	_ = journal.Send(message, priority, named)
}
