package switcher_test

import (
	"context"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher"
)

// This file holds what release 2a77093 promised. Lines are added to it, and none is changed.

type (
	ctx     = context.Context
	options = switcher.Options
)

// Its functions, methods and constants. If one is gone or has changed, this does not compile.
var (
	_ func(ctx, options) (switcher.Listing, error)         = switcher.List
	_ func(ctx, options) (switcher.Report, error)          = switcher.Status
	_ func(options) ([]switcher.Entry, error)              = switcher.History
	_ func(ctx, options, string) (switcher.Verdict, error) = switcher.Check
	_ func(ctx, options) (switcher.Verdict, error)         = switcher.CheckRollback
	_ func(ctx, options, string) (switcher.Result, error)  = switcher.Use
	_ func(ctx, options) (switcher.Result, error)          = switcher.Rollback
	_ func(ctx, options) (switcher.Installation, error)    = switcher.Install
	_ func(ctx, options) (switcher.Installation, error)    = switcher.Uninstall

	_ func() error                                     = switcher.Reenter
	_ func(string) error                               = switcher.EnterHost
	_ func(string, []string) switcher.LoadError        = switcher.Load
	_ func(ctx, string) error                          = switcher.Work
	_ func(ctx, switcher.Settings, func(string)) error = switcher.Boot
	_ func(ctx) error                                  = switcher.BootVerdict
	_ func(switcher.Settings, string) *switcher.Update = switcher.BeginUpdate
	_ func(*switcher.Update, ctx) error                = (*switcher.Update).End
	_ func(switcher.Settings) string                   = switcher.UpdateHint
	_ func(ctx, switcher.Settings, string) error       = switcher.FinalizeSnapshot
	_ func(string, []byte) error                       = switcher.WriteMetrics
	_ func(string) (switcher.Settings, error)          = switcher.ReadSettings
	_ func(error) *switcher.Error                      = switcher.AsError
	_ func(string) string                              = switcher.Printable

	_ func(switcher.Report) bool                      = switcher.Report.SelectedRuns
	_ func(switcher.Minor) bool                       = switcher.Minor.IsZero
	_ func(switcher.Minor, switcher.Minor) bool       = switcher.Minor.Before
	_ func(switcher.Minor, switcher.Minor) int        = switcher.Minor.Compare
	_ func(switcher.Finding) string                   = switcher.Finding.Summary
	_ func(switcher.Finding, string) switcher.Finding = switcher.Finding.WithHint
	_ encoding.TextMarshaler                          = switcher.Minor{}
	_ encoding.TextUnmarshaler                        = &switcher.Minor{}

	_ = []fmt.Stringer{switcher.Minor{}, switcher.Server{}, switcher.Finding{}.Source}
	_ = []error{&switcher.Error{}, switcher.ErrNoKubelet, switcher.ErrVeto}
	_ = map[switcher.Finding]map[switcher.Server]map[switcher.Minor]bool{} // they can be compared
	_ = switcher.Finding{}.At(switcher.Finding{}.Source).As("error").ID.Ignorable()
	_ = switcher.LoadError{Cause: "", Installed: "", Remedy: "", Missing: false}
	_ = options{
		Root: "", Kubeconfig: "", APIVersions: []string{}, Ignore: []string{}, Force: false, NoRestart: false, Drain: false, Fix: false,
		Unattended: false, Timeout: time.Second, Progress: func(string) {},
	}
	_ = switcher.Settings{OnUpdate: "off", Veto: false, Kubeconfig: "", Timeout: time.Second, Drain: false, Fix: false, NoRestart: false, Force: false, Warnings: []string{}}
	_ = switcher.Minor{Major: 1, Minor: 34}
)

func TestReleasedConstants(t *testing.T) {
	outcomes := []switcher.Outcome{switcher.Switched, switcher.Unchanged, switcher.Selected, switcher.Refused, switcher.RolledBack, switcher.Failed}
	if got := fmt.Sprint(outcomes, switcher.SettingsPrefix, " ", switcher.HostVariable); got != "[switched unchanged selected refused rolled-back failed]KUBELET_SWITCH_ KUBELET_SWITCH_HOST" {
		t.Error(got)
	}
}

func TestReleasedFindingIDs(t *testing.T) {
	ids := strings.Fields(`not-installed binary sysconfig skew api-unreachable flag feature-gate config label reserved rehearsal cgroup swap
		runtime certificate checkpoint workload drain unmanaged-pod local-data pending-snapshot failed-before rollback`)
	if _, err := switcher.List(t.Context(), options{Root: t.TempDir(), Ignore: ids}); err != nil {
		t.Error(err)
	}
}

// fields lists a struct's fields as "Name type tag", with those of what it embeds. A type's package is left out.
func fields(of reflect.Type) (all []string) {
	for _, f := range reflect.VisibleFields(of) {
		text := f.Type.String()
		if dot := strings.LastIndex(text, "."); dot >= 0 {
			text = text[:len(text)-len(strings.TrimLeft(text, "[]*"))] + text[dot+1:]
		}
		all = append(all, strings.TrimSpace(f.Name+" "+text+" "+f.Tag.Get("json")))
	}
	return all
}

func TestReleasedFieldsAndTheirJSON(t *testing.T) {
	const (
		verdict = "Target Minor target; From Minor from; OK bool ok; Findings []Finding findings; Changed bool changed; Restart bool restart; " +
			"NoRestart string noRestart,omitempty; Diff string diff"
		entry = "ID string id; Time Time time; User string user; Trigger string trigger; From Minor from; To Minor to; Outcome Outcome outcome; " +
			"Ignored []ID ignored; Error string error"
	)
	for of, released := range map[reflect.Type]string{
		reflect.TypeFor[switcher.Listing](): "Kubelets []Kubelet kubelets; APIServers []Server apiServers; Latest Minor latest; Findings []Finding findings",
		reflect.TypeFor[switcher.Kubelet](): "Minor Minor minor; Version string version; Path string path; Selected bool selected; Running *bool running; " +
			"Allowed *bool allowed; Reason string reason",
		reflect.TypeFor[switcher.Server](): "Address string address; Version string version; Minor Minor minor",
		reflect.TypeFor[switcher.Report](): "Selected Minor selected; Running *Minor running; Reported string reported; Installed []Minor installed; " +
			"APIServers []Server apiServers; Headroom *int headroom; Waiting bool waiting; Last *Entry lastSwitch; UnderWay *UnderWay underWay; " +
			"OK bool ok; Findings []Finding findings",
		reflect.TypeFor[switcher.UnderWay](): "Entry Entry; " + entry + "; Phase string phase",
		reflect.TypeFor[switcher.Entry]():    entry,
		reflect.TypeFor[switcher.Verdict]():  verdict,
		reflect.TypeFor[switcher.Result]():   "Verdict Verdict; " + verdict + "; Outcome Outcome outcome; Reason string reason; Running string running",
		reflect.TypeFor[switcher.Finding](): "ID ID id; Severity Severity severity; Message string message; Hint string hint; Source Source; " +
			"File string file,omitempty; Line int line,omitempty; Ignored bool ignored,omitempty",
		reflect.TypeFor[switcher.Installation](): "OK bool ok; Changed bool changed; Findings []Finding findings; Paths []string paths",
		reflect.TypeFor[switcher.Error]():        "ID string id; Message string message",
	} {
		for field := range strings.SplitSeq(released, "; ") {
			if !slices.Contains(fields(of), field) {
				t.Errorf("%s lacks %q; it has %q", of, field, fields(of))
			}
		}
	}
	if minors, _ := json.Marshal([]switcher.Minor{{Major: 1, Minor: 34}, {}}); string(minors) != `["1.34",""]` {
		t.Errorf("minors are %s", minors)
	}
}
