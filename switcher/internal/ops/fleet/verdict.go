package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/version"
)

// The annotation keys, without their prefix.
const (
	VerdictKey = "verdict"
	// SetupKey holds a digest of the node's kubelets and their settings, as they are now.
	SetupKey = "setup"
	// UnfinishedKey holds the version of a step of kubeadm that has begun on the node, and has not succeeded.
	UnfinishedKey = "unfinished"
)

const (
	format = 1
	// MaxVerdictSize keeps a verdict small, because each Node is sent to kubelets, schedulers and controllers.
	MaxVerdictSize = 2048
	maxFindings    = 6
	maxMessage     = 200
)

// Verdict is the last check that a node has published on its Node. It is small whatever was found, and it is
// untrusted text until ParseVerdict has accepted it.
type Verdict struct {
	Format int `json:"format"`
	// Target is a minor version, or a full version if the kubelet is identified by one.
	Target string    `json:"target"`
	Time   time.Time `json:"time"`
	Ready  bool      `json:"ready"`
	// Findings are errors and warnings, the errors first. More counts those that did not fit.
	Findings []Finding `json:"findings"`
	More     int       `json:"more,omitempty"`
	// Pods is nil without a full rehearsal.
	Pods *Pods `json:"pods"`
	// Kubelet and Setup are what was checked: the version that the Node showed, and the digest in SetupKey.
	Kubelet string `json:"kubelet"`
	Setup   string `json:"setup"`
	// Via are the releases that the control plane takes before the target.
	Via []string `json:"via,omitempty"`
	// APIVersion is the oldest API server version, if the versions were given with --api-version and not queried.
	APIVersion version.Minor `json:"apiVersion,omitzero"`
}

// Finding is a finding with only the text that is safe to publish.
type Finding struct {
	ID       finding.ID       `json:"id"`
	Severity finding.Severity `json:"severity"`
	Message  string           `json:"message"`
}

// Pods counts the pods that a switch would disturb.
type Pods struct {
	Restarted int `json:"restarted"`
	Rejected  int `json:"rejected"`
}

// Clip cuts a text to its first line, and to the length of a finding's message.
func Clip(text string) string {
	text, _, _ = strings.Cut(text, "\n")
	if len(text) > maxMessage {
		return strings.ToValidUTF8(text[:maxMessage], "") + "…"
	}
	return text
}

// Encode returns the annotation, with as many of the findings as fit.
func (v Verdict) Encode(found []finding.Finding) (string, error) {
	v.Format, v.Kubelet, v.Findings = format, Clip(v.Kubelet), []Finding{}
	for _, f := range found {
		if f.Severity != finding.Info {
			v.Findings = append(v.Findings, Finding{f.ID, f.Severity, Clip(f.Public())})
		}
	}
	all := len(v.Findings)
	for fit := min(all, maxFindings); ; fit-- {
		v.Findings, v.More = v.Findings[:fit], all-fit
		data, err := json.Marshal(v)
		if len(data) <= MaxVerdictSize || fit == 0 {
			return string(data), err
		}
	}
}

// ParseVerdict reads the annotation. The error completes "its verdict ...".
func ParseVerdict(text string) (Verdict, error) {
	if len(text) > MaxVerdictSize {
		return Verdict{}, fmt.Errorf("is larger than %d bytes", MaxVerdictSize)
	}
	var v Verdict
	err := json.Unmarshal([]byte(text), &v)
	_, targetErr := version.Parse(v.Target)
	refused := slices.ContainsFunc(v.Findings, func(f Finding) bool { return f.Severity == finding.Error })
	switch {
	case v.Format > format:
		return Verdict{}, errors.New("is from a later kubelet-switch")
	case err != nil, targetErr != nil, v.Format < 1, v.Time.IsZero(), v.Ready && refused:
		return Verdict{}, errors.New("is damaged")
	}
	return v, nil
}
