// Package fleet implements the commands for a whole cluster as a library. It runs on a workstation with any operating
// system, and finds the cluster as kubectl does. Nothing here prints or exits.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/fleet"
	"kubelet-switch/switcher/internal/ops/rollout"
	"kubelet-switch/switcher/internal/sys/apiserver"
	"kubelet-switch/switcher/internal/sys/release"
	"kubelet-switch/switcher/internal/sys/secret"
	"kubelet-switch/switcher/internal/version"
)

type (
	// Report is the state of a cluster's nodes.
	Report = fleet.Report
	// Node is the report on one node.
	Node = fleet.Node
	// State says whether a node is ready for the target.
	State = fleet.State
	// Rollout says what a survey or an upgrade rolls out.
	Rollout = rollout.Options
	// Result describes an upgrade.
	Result = rollout.Result
	// Step is one part of an upgrade.
	Step = rollout.Step
	// Failure is why an upgrade has stopped.
	Failure = rollout.Failure
	// Cause is one reason, and the nodes that have it.
	Cause = fleet.Cause
	// Plan is a Plan of system-upgrade-controller.
	Plan = rollout.Plan
	// Finding is one fact that an operator should know, and what to do about it.
	Finding = finding.Finding
	// Error says why a command could not run.
	Error = finding.CommandError
)

// Refused is the ID of the Error for an upgrade whose route can't be taken.
const Refused = rollout.Refused

// States returns all states, in the order in which they are reported.
func States() []State { return append([]State{}, fleet.States...) }

// Options mean the same as kubectl's flags. The zero value reads all nodes of the current context.
type Options struct {
	Kubeconfig, Context, Selector string
	// APIVersions are used as the API servers' versions. The servers are then not queried for them.
	APIVersions []string
	// Timeout bounds each request. Zero means two minutes.
	Timeout time.Duration
}

func (o Options) connect() (apiserver.Workstation, error) {
	return apiserver.Connect(o.Kubeconfig, o.Context, cmp.Or(o.Timeout, 2*time.Minute))
}

// Printable escapes every character that could move a terminal's cursor, or reorder its text.
func Printable(text string) string { return finding.Printable(text) }

// AsError converts any error of this package to an Error with the matching ID, and hides credentials in its message.
func AsError(err error) *Error {
	id := "io"
	if e, ok := errors.AsType[*Error](err); ok {
		id = e.ID
	} else if errors.Is(err, context.Canceled) {
		id = "interrupted"
	}
	return &Error{ID: id, Message: secret.Hide(err.Error())}
}

func usage(format string, args ...any) error {
	return &Error{ID: "usage", Message: fmt.Sprintf(format, args...)}
}

func plainVersion(text string) (string, error) {
	plain := strings.TrimPrefix(text, "kubelet")
	if _, err := version.Parse(plain); err != nil {
		return "", usage("%q is not a version such as 1.34 or 1.34.3", text)
	}
	return strings.TrimPrefix(plain, "v"), nil
}

// Read reports which nodes are ready for a version, from their published verdicts. It only needs permission to list
// Nodes. The default version is the one that most nodes were checked for, or else the API server's minor.
func Read(ctx context.Context, o Options, target string) (Report, error) {
	servers, err := version.Given(o.APIVersions)
	if err != nil {
		return Report{}, usage("--api-version: %v", err)
	}
	if target != "" {
		if target, err = plainVersion(target); err != nil {
			return Report{}, err
		}
	}
	cluster, err := o.connect()
	if err != nil {
		return Report{}, err
	}
	r, err := fleet.Read(ctx, cluster, o.Selector, target, servers, nil)
	if errors.Is(err, fleet.ErrNoTarget) {
		return r, usage("%v", err)
	}
	r.Findings = finding.Hide(r.Findings, secret.Hide)
	return r, err
}

// validated returns the rollout with its defaults. The selector is that of the Options.
func validated(o Options, r Rollout, progress func(string)) (*rollout.Rollout, error) {
	target, err := plainVersion(r.Version)
	if err != nil {
		return nil, err
	}
	// system-upgrade-controller would complete a name that has no tag with the kubelet's version.
	if !strings.Contains(r.Image[strings.LastIndexByte(r.Image, '/')+1:], ":") {
		return nil, usage("--image: %q has no tag", r.Image)
	}
	if i := slices.IndexFunc(r.Ignore, func(id string) bool { return !slices.Contains(finding.IDs, finding.ID(id)) }); i >= 0 {
		return nil, usage("--ignore: there is no finding %q", r.Ignore[i])
	}
	if mirror, err := url.Parse(r.Mirror); r.Mirror != "" && (err != nil || mirror.Host == "" || strings.ContainsAny(r.Mirror, "@?#")) {
		return nil, usage("--mirror must be a URL with no password and no query, since others can read a Job or a Plan; put such a URL into the Secret %s instead", rollout.MirrorSecret)
	}
	if _, err := release.ParseSums(r.SHA256); err != nil {
		return nil, usage("--sha256: %v", err)
	}
	r.Namespace = cmp.Or(r.Namespace, "kubelet-switch")
	if len(validation.IsDNS1123Label(r.Namespace)) > 0 {
		return nil, usage("--namespace: %q is not the name of a namespace", r.Namespace)
	}
	if r.Soak < 0 || r.DrainTimeout < 0 {
		return nil, usage("--soak and --drain-timeout can't be less than zero")
	}
	if r.Notice == nil {
		r.Notice = func(string) {}
	}
	r.Version, r.Selector, r.Concurrency = target, o.Selector, max(r.Concurrency, 1)
	if progress == nil {
		progress = func(string) {}
	}
	return &rollout.Rollout{Options: r, Progress: progress}, nil
}

func open(o Options, r Rollout, progress func(string)) (*rollout.Rollout, error) {
	opened, err := validated(o, r, progress)
	if err == nil {
		opened.Cluster, err = o.connect()
	}
	return opened, err
}

// Survey has every node run the checks of its upgrade in a Job, returns the verdicts, and removes what it has made. progress gets a
// line for the step, followed by one for each node at work.
func Survey(ctx context.Context, o Options, r Rollout, progress func(step string)) (Report, error) {
	opened, err := open(o, r, progress)
	if err != nil {
		return Report{}, err
	}
	return opened.Survey(ctx)
}

// Upgrade surveys the nodes. If that finds no cause, it upgrades them in order if agreed returns true. No node starts after one has
// failed, or after ctx is cancelled. The same call then goes on.
func Upgrade(ctx context.Context, o Options, r Rollout, progress func(step string), agreed func(Result) bool) (Result, error) {
	opened, err := open(o, r, progress)
	if err != nil {
		return Result{}, err
	}
	return opened.Upgrade(ctx, agreed)
}

// SurveyPlans returns a survey as a Plan of system-upgrade-controller. It needs no cluster.
func SurveyPlans(_ context.Context, o Options, r Rollout) ([]Plan, error) {
	offline, err := validated(o, r, nil)
	if err != nil {
		return nil, err
	}
	plan, err := offline.SurveyPlan()
	return []Plan{plan}, err
}

// UpgradePlans returns the steps of an upgrade as Plans, in their order.
func UpgradePlans(ctx context.Context, o Options, r Rollout) ([]Plan, error) {
	opened, err := open(o, r, nil)
	if err != nil {
		return nil, err
	}
	return opened.UpgradePlans(ctx)
}

// YAML returns Plans as one file.
func YAML(plans []Plan) (string, error) { return rollout.YAML(plans) }
