package service

import (
	"context"
	"os/exec"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"kubelet-switch/switcher/internal/child"
	"kubelet-switch/switcher/internal/kubelog"
)

// LastError returns what the kubelet of one invocation died of, or nothing.
func (*Systemd) LastError(invocation string) string {
	// Reading the journal in-process takes libsystemd, and so cgo.
	journalctl, err := exec.LookPath("journalctl")
	if err != nil || invocation == "" {
		return ""
	}
	// Old kubelets follow their error with the usage, or with the stack of every goroutine.
	args := []string{journalctl, "--quiet", "--no-pager", "--output=cat", "--lines=2000", "_SYSTEMD_INVOCATION_ID=" + invocation}
	output, err := child.Run(context.Background(), child.Spec{Path: journalctl, Args: args, Env: []string{child.SystemPath}, Limit: 10 * time.Second})
	if err != nil {
		return ""
	}
	return kubelog.Short(kubelog.Cause(kubelog.Parse(output)).Text)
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
