// Package finding defines what a check reports. The ids are a contract with scripts.
package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// ID names a kind of finding. docs/troubleshooting.md explains each.
type ID string

const (
	NotInstalled     ID = "not-installed"
	Binary           ID = "binary"
	Sysconfig        ID = "sysconfig"
	Skew             ID = "skew"
	APIUnreachable   ID = "api-unreachable"
	Flag             ID = "flag"
	FeatureGate      ID = "feature-gate"
	Config           ID = "config"
	Label            ID = "label"
	Reserved         ID = "reserved"
	Rehearsal        ID = "rehearsal"
	Cgroup           ID = "cgroup"
	Swap             ID = "swap"
	Runtime          ID = "runtime"
	Certificate      ID = "certificate"
	Checkpoint       ID = "checkpoint"
	Workload         ID = "workload"
	Drain            ID = "drain"
	UnmanagedPod     ID = "unmanaged-pod"
	LocalData        ID = "local-data"
	PendingSnapshot  ID = "pending-snapshot"
	FailedBefore     ID = "failed-before"
	Rollback         ID = "rollback"
	Start            ID = "start"
	Unverified       ID = "unverified"
	Unstable         ID = "unstable"
	PodRejected      ID = "pod-rejected"
	PodRestart       ID = "pod-restart"
	NewPod           ID = "new-pod"
	Allocatable      ID = "allocatable"
	Eviction         ID = "eviction"
	Veto             ID = "veto"
	Unsupported      ID = "unsupported"
	ControlPlane     ID = "control-plane"
	DroppedSetting   ID = "dropped-setting"
	Kubeadm          ID = "kubeadm"
	Manifest         ID = "manifest"
	Component        ID = "component"
	Addon            ID = "addon"
	Etcd             ID = "etcd"
	RemovedAPI       ID = "removed-api"
	DisruptionBudget ID = "disruption-budget"
	Script           ID = "script"
	Signature        ID = "signature"
)

// IDs lists every id.
var IDs = []ID{
	NotInstalled, Binary, Sysconfig, Skew, APIUnreachable, Flag, FeatureGate, Config, Label, Reserved, Rehearsal, Cgroup,
	Swap, Runtime, Certificate, Checkpoint, Workload, Drain, UnmanagedPod, LocalData, PendingSnapshot, FailedBefore, Rollback,
	Start, Unverified, Unstable, PodRejected, PodRestart, NewPod, Allocatable, Eviction, Veto, Unsupported,
	ControlPlane, DroppedSetting, Kubeadm, Manifest, Component, Addon, Etcd, RemovedAPI, DisruptionBudget, Script, Signature,
}

// Ignorable reports whether an error may be ignored. It is false where continuing is impossible, or would run an untrusted program.
func (id ID) Ignorable() bool {
	return id != NotInstalled && id != Binary && id != Sysconfig && id != Unsupported && id != Signature
}

// LosesData reports whether ignoring the error can destroy something permanently. Each must be ignored by name.
func (id ID) LosesData() bool {
	return id == UnmanagedPod || id == LocalData || id == Manifest || id == Etcd
}

type Severity string

const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Info    Severity = "info"
)

// Source is a position in a file. Line is 0 for the file as a whole.
type Source struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

func (s Source) String() string {
	if s.Line == 0 {
		return s.File
	}
	return fmt.Sprintf("%s:%d", s.File, s.Line)
}

// Finding is one fact that an operator should know, and what to do about it.
type Finding struct {
	ID       ID       `json:"id"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	// Details are the lines that follow a long failure's short message.
	Details string `json:"details,omitempty"`
	Hint    string `json:"hint"`
	Source
	// Ignored marks an error that --ignore or --force turned into a warning.
	Ignored bool `json:"ignored,omitempty"`

	// public is what Public returns, if Plain or Publicly has marked a sentence as safe to publish.
	public string
}

func (id ID) Error(message string) Finding { return Finding{ID: id, Severity: Error, Message: message} }

func (id ID) Warning(message string) Finding {
	return Finding{ID: id, Severity: Warning, Message: message}
}

func (id ID) Info(message string) Finding { return Finding{ID: id, Severity: Info, Message: message} }

func (f Finding) WithHint(hint string) Finding { f.Hint = hint; return f }

func (f Finding) At(s Source) Finding { f.Source = s; return f }

func (f Finding) As(s Severity) Finding { f.Severity = s; return f }

// Summary returns the message and its source, on one line.
func (f Finding) Summary() string {
	if f.File == "" {
		return f.Message
	}
	return fmt.Sprintf("%s (%s)", f.Message, f.Source)
}

// Names lists a few names for a message, and counts the rest.
func Names(all []string) string {
	const most = 5
	if len(all) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(all[:most], ", "), len(all)-most)
	}
	return strings.Join(all, ", ")
}

// FirstError returns the first finding that stops a switch.
func FirstError(findings []Finding) (Finding, bool) {
	for _, f := range findings {
		if f.Severity == Error {
			return f, true
		}
	}
	return Finding{}, false
}

// OK reports whether no finding stops a switch.
func OK(findings []Finding) bool {
	_, found := FirstError(findings)
	return !found
}

// Waive returns the findings, errors first, with the errors of the given ids turned into warnings.
func Waive(findings []Finding, ids []ID) []Finding {
	out := append([]Finding{}, findings...)
	for i, f := range out {
		if f.Severity == Error && f.ID.Ignorable() && slices.Contains(ids, f.ID) {
			out[i].Severity, out[i].Ignored = Warning, true
		}
	}
	order := []Severity{Error, Warning, Info}
	slices.SortStableFunc(out, func(a, b Finding) int { return slices.Index(order, a.Severity) - slices.Index(order, b.Severity) })
	return out
}

// BadCheckpoint is the finding for a checkpoint that the kubelet can't start on.
func BadCheckpoint(file, why string) Finding {
	return Checkpoint.Error("the kubelet can't start on its checkpoint " + file + ": " + why).At(Source{File: file}).WithHint(ToSetAside(false, false))
}

// StaysCordoned is the finding for a drained node that needs manual repair after a failed switch.
func StaysCordoned(node string) Finding {
	return Drain.Warning("the node stays cordoned, since the switch failed and it needs manual repair").Plain().
		WithHint("once it is repaired, run: kubectl uncordon " + cmp.Or(node, "NODE"))
}

// UsesRemovedAPIs is the finding for APIs that are in use, and that a release no longer serves.
func UsesRemovedAPIs(apis []string, release string) Finding {
	return RemovedAPI.Warning("a client has used these APIs, which " + release + " no longer serves: " + strings.Join(apis, ", ")).Plain().
		WithHint("update that client first; the audit log marks its requests with the annotation k8s.io/removed-release")
}

// BlockedByBudget is the finding for pods that a disruption budget keeps from being evicted.
func BlockedByBudget(budget string, pods []string) Finding {
	return DisruptionBudget.Warning("the disruption budget " + budget + " allows no eviction of " + Names(pods)).Plain().
		WithHint("add replicas, repair those that are not ready, or loosen the budget")
}

// ToSetAside returns the hint for moving a checkpoint out of the way. It names only the flags that were not given.
func ToSetAside(drain, fix bool) string {
	if drain && fix {
		return "once no pod runs here, move the file away"
	}
	advice := "add"
	if !drain {
		advice += " --drain"
	}
	if !fix {
		advice += " --fix"
	}
	return advice + ", to move the file away after the drain"
}
